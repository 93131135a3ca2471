// Runs a script with QuickJS, and prints its value.

#include "quickjs.h"
#include <stdio.h>

static char source[1 << 16];

int main(int argc, char **argv) {
  FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
  size_t size = file ? fread(source, 1, sizeof source - 1, file) : 0;
  if (!size)
    return 2;
  JSContext *context = JS_NewContext(JS_NewRuntime());
  JSValue value = JS_Eval(context, source, size, argv[1], JS_EVAL_TYPE_GLOBAL);
  int failed = JS_IsException(value);
  puts(JS_ToCString(context, failed ? JS_GetException(context) : value));
  return failed;
}
