#include "process/interpreter.h"

#include "driver/lookup.h"

#include <dlfcn.h>
#include <pthread.h>

#define PY_FILE_INPUT 257

/*
 * A framework releases the GIL while it empties its cache. If Python then began to end, it would
 * unwind our thread through C++ frames, which aborts. A child forked then would find the allocator
 * locked for ever. So both wait for `busy`. Exit handlers run only after the main thread is marked
 * as ended, so ours is never added too late. It must not keep `busy`, since a later handler may
 * wait for a thread that forks.
 */
static const char definitions[] =
    "import atexit, os, sys, threading\n"
    "busy = threading.RLock()\n"
    "is_ending = False\n"
    "@atexit.register\n"
    "def end():\n"
    "    global is_ending\n"
    "    is_ending = True\n"
    "    if busy.acquire(timeout=5):\n"
    "        busy.release()\n"
    "os.register_at_fork(before=busy.acquire, after_in_parent=busy.release,\n"
    "                    after_in_child=busy.release)\n"
    "calls = {\n"
    "    'torch': lambda torch: torch.cuda.empty_cache(),\n"
    "    'paddle': lambda paddle: getattr(paddle.device, 'empty_cache',\n"
    "                                     paddle.device.cuda.empty_cache)(),\n"
    "    'cupy': lambda cupy: cupy.get_default_memory_pool().free_all_blocks(),\n"
    "}\n"
    "def empty_caches():\n"
    "    if not threading.main_thread().is_alive() or not busy.acquire(blocking=False):\n"
    "        return\n"
    "    for name, call in () if is_ending else calls.items():\n"
    "        try:\n"
    "            if not getattr(sys.modules[name].__spec__, '_initializing', False):\n"
    "                call(sys.modules[name])\n"
    "        except BaseException:\n"
    "            pass\n"
    "    busy.release()\n";

/* The first thread to import `threading` is taken for the main one, so ours must not be. */
static const char script[] = "if 'threading' in __import__('sys').modules:\n"
                             "    if 'empty_caches' not in globals():\n"
                             "        exec(definitions)\n"
                             "    empty_caches()\n";

static struct {
    int (*is_initialized)(void);
    int (*is_finalizing)(void);
    int (*take_gil)(void);
    void (*release_gil)(int state);
    void *(*build)(const char *format, ...);
    void *(*run)(const char *source, int start, void *globals, void *locals, void *flags);
    void (*drop)(void *object);
    void (*clear_error)(void);
    void *(*builtins)(void);
    bool is_complete;
} python;

/* Python switches between its threads at any line, and `definitions` must run only once. */
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static void *symbol(const char *name)
{
    void *found = gp_next_dlsym()(RTLD_DEFAULT, name);
    python.is_complete &= found != NULL;
    return found;
}

static void find_python(void)
{
    python.is_finalizing =
        symbol(symbol("Py_IsFinalizing") ? "Py_IsFinalizing" : "_Py_IsFinalizing");
    python.is_complete = python.is_finalizing != NULL;
    python.is_initialized = symbol("Py_IsInitialized");
    python.take_gil = symbol("PyGILState_Ensure");
    python.release_gil = symbol("PyGILState_Release");
    python.build = symbol("Py_BuildValue");
    python.run = symbol("PyRun_StringFlags");
    python.drop = symbol("Py_DecRef");
    python.clear_error = symbol("PyErr_Clear");
    python.builtins = symbol("PyEval_GetBuiltins");
}

bool gp_interpreter_enter(int *state)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_python);
    pthread_mutex_lock(&turn);
    if (!python.is_complete || !python.is_initialized() || python.is_finalizing()) {
        pthread_mutex_unlock(&turn);
        return false;
    }
    *state = python.take_gil();
    return true;
}

void gp_interpreter_empty_caches(void)
{
    static void *globals; /* our own, so that the job's names are left alone */

    if (!globals)
        globals = python.build("{s:O,s:s}", "__builtins__", python.builtins(), "definitions",
                               definitions);
    if (globals)
        python.drop(python.run(script, PY_FILE_INPUT, globals, globals, NULL));
    python.clear_error();
}

void gp_interpreter_leave(int state)
{
    python.release_gil(state);
    pthread_mutex_unlock(&turn);
}
