/* Reads an accelerometer, and says what its wearer does whenever that changes. */
#include <stdio.h>

#include "motion.h"

#define AXES 3
#define RATE 50
#define STEPS (MOTION_INPUT_0_SIZE / AXES)

static motion_arena arena;

/* On a board, this reads the sensor's registers. Here a log on the standard input plays the sensor. */
static int read_sensor(int16_t counts[AXES])
{
    char line[80];
    while (fgets(line, sizeof line, stdin)) {
        if (sscanf(line, "%*d,%hd,%hd,%hd", &counts[0], &counts[1], &counts[2]) == AXES) return 1;
    }
    return 0;
}

int main(void)
{
    static const char *const names[] = MOTION_OUTPUT_0_CLASS_NAMES;
    int last = -1;
    for (long window = 1;; window++) {
        /* The counts go into the input as they are, with no floats in between. */
        for (int step = 0; step < STEPS; step++) {
            if (!read_sensor(&motion_input_0(&arena)[step * AXES])) return 0;
        }
        motion_run(&arena);
        const int now = *motion_output_0(&arena);
        if (now != last) printf("%.1f s: %s\n", (double)window * STEPS / RATE, names[now]);
        last = now;
    }
}
