/* Prints each stretch of speech in 16 kHz mono audio as soon as it ends, found by Silero VAD.
 *
 *     python make_library.py
 *     cc speech_segments.c -I. ./libvad.so -Wl,-rpath,. -o speech_segments
 *     ./speech_segments ../speech.wav
 */
#include <stdio.h>

#include "libvad.h"

enum { RATE = 16000, CHUNK = 512, PAUSE_CHUNKS = 8 };
/* Speech starts above the first probability, and ends after a pause below the second. */
static const float START_ABOVE = 0.5f, END_BELOW = 0.35f;

static uint32_t little_endian(const unsigned char *bytes, int count) {
    uint32_t number = 0;
    while (count--) number = number << 8 | bytes[count];
    return number;
}

/* Reads up to the samples, and gives their bytes. Gives 0 unless they are 16-bit mono at RATE. */
static uint32_t read_header(FILE *file) {
    unsigned char bytes[16];
    bool fits = false;
    if (fread(bytes, 12, 1, file) != 1 || memcmp(bytes, "RIFF", 4) || memcmp(bytes + 8, "WAVE", 4)) return 0;
    while (fread(bytes, 8, 1, file) == 1) {
        uint32_t size = little_endian(bytes + 4, 4);
        if (!memcmp(bytes, "data", 4)) return fits ? size : 0;
        if (!memcmp(bytes, "fmt ", 4) && size >= 16 && fread(bytes, 16, 1, file) == 1) {
            fits = little_endian(bytes, 2) == 1 && little_endian(bytes + 2, 2) == 1 &&
                   little_endian(bytes + 4, 4) == RATE && little_endian(bytes + 14, 2) == 16;
            size -= 16;
        }
        for (size += size & 1; size && fgetc(file) != EOF; size--) continue;
    }
    return 0;
}

/* Fills up the last chunk with silence. Gives false when there is no sample left. */
static bool read_chunk(FILE *file, uint32_t *bytes_left, float chunk[CHUNK]) {
    unsigned char bytes[2 * CHUNK] = {0};
    size_t count = fread(bytes, 1, *bytes_left < sizeof bytes ? *bytes_left : sizeof bytes, file);
    *bytes_left -= (uint32_t)count;
    for (int index = 0; index < CHUNK; index++)
        chunk[index] = (int16_t)little_endian(bytes + 2 * index, 2) / 32768.0f;
    return count > 0;
}

int main(int argc, char **argv) {
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    uint32_t bytes_left = file ? read_header(file) : 0;
    if (!bytes_left) {
        fprintf(stderr, "give the path of a WAV file that holds 16-bit mono audio at %d Hz\n", RATE);
        return 1;
    }

    relight_instance *vad;
    relight_status status = vad_create(&vad);
    long start = -1, end = 0;
    for (long index = 0; status == RELIGHT_OK; index++) {
        float chunk[CHUNK], speech = 0;
        if (read_chunk(file, &bytes_left, chunk))
            status = vad_forward(vad, chunk, RATE, &speech); /* The instance remembers earlier chunks. */
        else if (start < 0)
            break;

        if (start < 0 && speech > START_ABOVE) start = index;
        if (speech >= END_BELOW) {
            end = index + 1;
        } else if (start >= 0 && index + 1 - end >= PAUSE_CHUNKS) {
            printf("speech from %5.2f s to %5.2f s\n", (double)start * CHUNK / RATE, (double)end * CHUNK / RATE);
            fflush(stdout);
            start = -1;
        }
    }
    if (status != RELIGHT_OK) fprintf(stderr, "%s\n", vad_error(vad));
    vad_destroy(vad);
    fclose(file);
    return status != RELIGHT_OK;
}
