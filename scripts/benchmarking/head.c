// What Head.read does for a split int8 head in its native layout, in plain C: the floor for its time.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

enum { LANES = 16, BINS = 16, MOST = 30000 };

typedef struct { const int8_t *values; float scale; int zero; } Map;
typedef struct { float xyxy[4], score, class_id; } Box;

static int8_t stored(const Map *map, int cells, int cell, int channel) {
    return map->values[(channel / LANES * cells + cell) * LANES + channel % LANES];
}

static float real(const Map *map, int value) { return (value - map->zero) * map->scale; }

static int best_first(const void *a, const void *b) {
    float difference = ((const Box *)b)->score - ((const Box *)a)->score;
    return (difference > 0) - (difference < 0);
}

static float area(const float *box) { return (box[2] - box[0]) * (box[3] - box[1]); }

static float overlap(const float *a, const float *b) {
    float width = fminf(a[2], b[2]) - fmaxf(a[0], b[0]), height = fminf(a[3], b[3]) - fmaxf(a[1], b[1]);
    float shared = width > 0 && height > 0 ? width * height : 0;
    return shared / (area(a) + area(b) - shared);
}

// `maps` are the boxes, classes and sums at strides 8, 16 and 32. Returns how many of `found` it filled.
int read_head(const Map *maps, int side, int classes, float confidence, float iou, Box *found) {
    int count = 0, kept = 0;
    for (int stride = 8; stride <= 32; stride *= 2, maps += 3) {
        int columns = side / stride, cells = columns * columns, gate = confidence / maps[2].scale + maps[2].zero - 2;
        for (int cell = 0; cell < cells && count < MOST; cell++) {
            if (stored(&maps[2], cells, cell, 0) <= gate) continue;
            int best = 0, highest = -129;
            for (int channel = 0; channel < classes; channel++) {
                int value = stored(&maps[1], cells, cell, channel);
                if (value > highest) best = channel, highest = value;
            }
            if (real(&maps[1], highest) <= confidence) continue;
            Box *box = &found[count++];
            box->score = real(&maps[1], highest), box->class_id = best;
            for (int edge = 0; edge < 4; edge++) {
                float total = 0, moment = 0;
                for (int bin = 0; bin < BINS; bin++) {
                    float weight = expf(real(&maps[0], stored(&maps[0], cells, cell, edge * BINS + bin)));
                    total += weight, moment += weight * bin;
                }
                float centre = (edge % 2 ? cell / columns : cell % columns) + 0.5f;
                box->xyxy[edge] = (centre + (edge < 2 ? -moment : moment) / total) * stride;
            }
        }
    }
    qsort(found, count, sizeof *found, best_first);
    for (int row = 0; row < count; row++) {
        int better = 0;
        while (better < kept && (found[better].class_id != found[row].class_id ||
                                 overlap(found[better].xyxy, found[row].xyxy) <= iou))
            better++;
        if (better == kept) found[kept++] = found[row];
    }
    return kept;
}
