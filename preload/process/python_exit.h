/*
 * After a KeyboardInterrupt that nothing catches, Python shuts down and then sends itself SIGINT.
 * So Ctrl-C runs no destructor, though the job has ended in good order.
 */
#pragma once

/*
 * Has `at_exit` called just before that signal, if the process has a Python. No signal handler
 * is installed. This calls the loader, so hold no lock.
 */
void gp_keyboard_interrupt_watch(void (*at_exit)(void));
