// Runs a script, which checks its own results, and prints its value.

#include "quickjs.h"
#include "driver.h"

int main(int argc, char **argv) {
  Input script = read_input(argc, argv);
  JSContext *context = JS_NewContext(JS_NewRuntime());
  JSValue value = JS_Eval(context, (char *)script.bytes, script.size, "script",
                          JS_EVAL_TYPE_GLOBAL);
  CHECK(!JS_IsException(value));
  puts(JS_ToCString(context, value));
}
