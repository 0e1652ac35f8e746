/*
 * Two ways in which a Python job ends in good order, but runs no destructor. After Ctrl-C, Python
 * shuts down and then sends itself SIGINT. A forked worker of `multiprocessing` calls os._exit().
 */
#pragma once

typedef void gp_exit_callback(int status);

/*
 * If the process has a Python, the callback runs before it ends in one of those ways. The status is
 * 0 after Ctrl-C. No signal handler is installed. This calls the loader, so hold no lock.
 */
void gp_python_exit_watch(gp_exit_callback *at_exit);
