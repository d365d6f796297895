#ifndef CONTRACT_STARTUP_H
#define CONTRACT_STARTUP_H

/* From now on, a fork of this process may not call the plugin. */
void startup_note_open(void);

#endif
