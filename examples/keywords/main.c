/* Reads 16-bit PCM at 16 kHz from the standard input, as a microphone gives it, and prints each keyword. */
#include <stdio.h>

#include "keywords.h"

#define RATE 16000
#define HOP KEYWORDS_INPUT_0_SIZE
#define RUNS_TO_AGREE 3

static keywords_arena arena;
static keywords_state state;

int main(void)
{
    static const char *const names[KEYWORDS_OUTPUT_0_SIZE] = {"", "left", "right", "stop"};
    int streaks[KEYWORDS_OUTPUT_0_SIZE] = {0};
    keywords_reset(&state);
    /* The samples go into the input as they are. */
    for (long run = 0; fread(keywords_input_0(&arena), sizeof(int16_t), HOP, stdin) == HOP; run++) {
        float probabilities[KEYWORDS_OUTPUT_0_SIZE];
        keywords_run(&arena, &state);
        keywords_get_output(&arena, 0, probabilities);
        for (int word = 1; word < KEYWORDS_OUTPUT_0_SIZE && run >= KEYWORDS_WARM_UP_RUNS; word++) {
            streaks[word] = probabilities[word] > 0.8f ? streaks[word] + 1 : 0;
            if (streaks[word] == RUNS_TO_AGREE) printf("%.1f s: %s\n", (double)(run + 1) * HOP / RATE, names[word]);
        }
    }
    return 0;
}
