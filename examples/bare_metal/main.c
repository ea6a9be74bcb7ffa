/* Classifies photos of clothes, with no operating system, no heap and no floating point. */
#include <string.h>

#include "board.h"
#include "fashion.h"
#include "photos.h"

static const char *const class_names[FASHION_OUTPUT_0_SIZE] = {
    "top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot",
};

static fashion_arena arena;

static int classify(const unsigned char *pixels)
{
    /* The input is stored as bytes, so a camera could write straight into the arena. */
    memcpy(fashion_input_image(&arena), pixels, FASHION_INPUT_0_SIZE);
    fashion_run(&arena);

    /* All scores share one scale, so their integers compare as they do. */
    const fashion_output_0_t *const scores = fashion_output_scores(&arena);
    int best = 0;
    for (int i = 1; i < FASHION_OUTPUT_0_SIZE; i++) {
        if (scores[i] > scores[best]) best = i;
    }
    return best;
}

int main(void)
{
    if (fashion_self_test(&arena) != 0) {
        board_print("self-test FAILED\n");
        return 1;
    }
    board_print("self-test passed\n");

    for (size_t i = 0; i < sizeof photos / sizeof *photos; i++) {
        board_print(class_names[photos[i].label]);
        board_print(" -> ");
        board_print(class_names[classify(photos[i].pixels)]);
        board_print("\n");
    }
    return 0;
}
