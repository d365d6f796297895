/* What code that is made for this very processor depends on. */
#ifndef GRAFT_DEVICES_PROCESSOR_H
#define GRAFT_DEVICES_PROCESSOR_H

/* Its features, each after a space, or NULL if they are unknown. The text goes to free(). */
char *processor_features(void);

#endif
