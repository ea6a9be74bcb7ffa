/* Listens to two streams with one model. Each has its own state, and they take turns in one arena. */
#include <math.h>
#include <stdio.h>

#include "tones.h"

#define RATE 8000
#define FRAMES_A_NOTE 100
#define NOTES_A_TUNE 4

static const char *const note_names[] = {"A4", "C5", "E5"};
static const double note_hertz[] = {440.0, 523.25, 659.25};
static const int tunes[2][NOTES_A_TUNE] = {{0, 1, 2, 0}, {2, 2, 0, 1}};

static tones_arena arena;

/* Feeds one frame of a note to a stream, and gives the note that the stream now rings with. */
static int listen_to(tones_state *state, int note, int frame)
{
    float sound[TONES_INPUT_0_SIZE], power[TONES_OUTPUT_0_SIZE];
    for (int i = 0; i < TONES_INPUT_0_SIZE; i++) {
        sound[i] = (float)(0.5 * sin(6.283185307 * note_hertz[note] * (frame * TONES_INPUT_0_SIZE + i) / RATE));
    }
    tones_set_input(&arena, 0, sound);
    tones_run(&arena, state);
    tones_get_output(&arena, 0, power);
    return power[0] > power[1] && power[0] > power[2] ? 0 : power[1] > power[2] ? 1 : 2;
}

int main(void)
{
    tones_state left, right;
    tones_reset(&left);
    tones_reset(&right);
    for (int frame = 0; frame < NOTES_A_TUNE * FRAMES_A_NOTE; frame++) {
        const int on_left = listen_to(&left, tunes[0][frame / FRAMES_A_NOTE], frame);
        const int on_right = listen_to(&right, tunes[1][frame / FRAMES_A_NOTE], frame);
        if ((frame + 1) % FRAMES_A_NOTE == 0) printf("left %s, right %s\n", note_names[on_left], note_names[on_right]);
    }
    return 0;
}
