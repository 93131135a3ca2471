// Runs a script, which checks its own results.

#include "lua.h"
#include "driver.h"
#include "lauxlib.h"
#include "lualib.h"

int main(int argc, char **argv) {
  lua_State *state = luaL_newstate();
  luaL_openlibs(state);
  CHECK(!luaL_dostring(state, (char *)read_input(argc, argv).bytes));
}
