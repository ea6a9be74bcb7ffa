/* Times each layer of the model "fashion" on a board. Compile fashion.c with FASHION_PROFILE defined. */
#ifndef LAYER_TIMER_H
#define LAYER_TIMER_H

/* Starts the cycle counter, and clears the totals. */
void layer_timer_start(void);

/* Prints each layer's calls and cycles since the start. */
void layer_timer_print(void);

#endif
