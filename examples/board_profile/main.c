/* One timed run on a blank image. */
#include "fashion.h"
#include "layer_timer.h"

static fashion_arena arena;

int main(void)
{
    layer_timer_start();
    fashion_run(&arena);
    layer_timer_print();
    return 0;
}
