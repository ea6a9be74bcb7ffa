/* Hands the model 4 new readings at a time, and says when its window of 128 starts and stops holding a knock. */
#include <stdio.h>

#include "knocks.h"

#define AXES 3
#define HOP (KNOCKS_INPUT_0_SIZE / AXES)

static knocks_arena arena;
static knocks_state state;

/* Stands in for the sensor: gravity, and a knock from reading 400 on. */
static void read_accelerometer(int reading, float *xyz)
{
    static const float ring[4] = {0.0f, 0.8f, 0.0f, -0.8f};
    xyz[0] = xyz[1] = 0.0f;
    xyz[2] = 1.0f + (reading >= 400 && reading < 424 ? ring[reading % 4] : 0.0f);
}

int main(void)
{
    int heard = 0;
    knocks_reset(&state);
    for (int run = 0; run < 200; run++) {
        float readings[HOP][AXES], knock;
        for (int step = 0; step < HOP; step++) read_accelerometer(run * HOP + step, readings[step]);
        knocks_set_input(&arena, 0, &readings[0][0]);
        knocks_run(&arena, &state);
        knocks_get_output(&arena, 0, &knock);
        if (run >= KNOCKS_WARM_UP_RUNS && (knock > 0.25f) != heard) {
            heard = !heard;
            printf("reading %d: %s\n", (run + 1) * HOP, heard ? "a knock" : "quiet again");
        }
    }
    return 0;
}
