/* From a row of a table to the networks' inputs. The engine includes this file, and C exports copy it. */
#include <math.h>
#include <stdint.h>

enum { mlp_table_value, mlp_table_sine, mlp_table_cosine, mlp_table_remainder, mlp_table_lookup };

typedef struct {
    int32_t column, kind, first; /* a category's feature is level_features[first + its code] */
    double period, median, spread, offset, factor;
} mlp_table_feature;

typedef struct {
    int32_t feature, is_last; /* of a run of bins of one feature */
    double low, high, offset, factor;
} mlp_table_bin;

/* Its words and then its levels are numbered from 0. `sparse` is -1 if they have no embeddings. */
typedef struct {
    int32_t column, words, levels, indicators, dense, sparse;
} mlp_table_category;

typedef struct {
    int32_t n_features, n_flagged, n_bins, n_categories, n_pairs, n_pair_keys;
    int32_t first_bin, first_pair; /* among the dense and the sparse inputs */
    const mlp_table_feature *features;
    const double *level_features;
    const int32_t *flagged;
    const mlp_table_bin *bins;
    const mlp_table_category *categories;
    const int32_t *paired_columns;
    const int64_t *pair_keys;
} mlp_table_encoding;

static double mlp_table_clip(double x, double low, double high) {
    return x < low ? low : x > high ? high : x;
}

/* `values` has a number, a date's seconds or a category's code for each column. A gap is NaN. */
static double mlp_table_feature_of(const mlp_table_encoding *t, int32_t index, const double *values) {
    const mlp_table_feature *f = t->features + index;
    const double value = values[f->column];
    if (f->kind == mlp_table_value) return value;
    if (f->kind == mlp_table_lookup) return t->level_features[f->first + (int32_t)value];
    const double rest = fmod(value, f->period), phase = rest < 0 ? rest + f->period : rest;
    if (f->kind == mlp_table_remainder) return phase;
    const double angle = phase * (6.283185307179586 / f->period);
    /* Rounded, so that a cycle which the data never moves through is constant. */
    return rint((f->kind == mlp_table_sine ? sin(angle) : cos(angle)) * 1e9) / 1e9;
}

/* Sets the inputs of a word or a level, and returns the end of `entries`. */
static int32_t *mlp_table_mark(const mlp_table_category *c, int32_t place, float *dense, int32_t *entries) {
    if (place < c->indicators) dense[c->dense + place] = 1;
    if (c->sparse >= 0) *entries++ = c->sparse + place;
    return entries;
}

static double mlp_table_rise(const mlp_table_bin *bin, const double *z) {
    const double x = z[bin->feature];
    return x <= bin->low ? 0 : x >= bin->high ? 1 : (x - bin->low) / (bin->high - bin->low);
}

/* Fills `dense`, which starts as zeros, and lists in `entries` the sparse inputs that are 1. Returns the end
 * of that list. `z` has room for the features.
 * With `differences`, each bin gives its rise less the next one's, which is zero for nearly all. */
static int32_t *mlp_table_encode(const mlp_table_encoding *t, const double *values, int differences,
                                 double *z, float *dense, int32_t *entries) {
    for (int32_t i = 0; i < t->n_features; i++) z[i] = mlp_table_feature_of(t, i, values);
    for (int32_t i = 0; i < t->n_flagged; i++) dense[t->n_features + i] = isnan(z[t->flagged[i]]) ? 1.f : 0.f;
    for (int32_t i = 0; i < t->n_features; i++) {
        const mlp_table_feature *f = t->features + i;
        z[i] = isnan(z[i]) ? 0 : mlp_table_clip((z[i] - f->median) / f->spread, -1e9, 1e9);
        dense[i] = (float)((z[i] / sqrt(1 + z[i] / 3 * (z[i] / 3)) - f->offset) * f->factor);
    }
    for (int32_t i = 0; i < t->n_bins; i++) {
        const mlp_table_bin *bin = t->bins + i;
        const double rise = mlp_table_rise(bin, z);
        dense[t->first_bin + i] = (float)(!differences   ? (rise - bin->offset) * bin->factor
                                          : bin->is_last ? rise
                                                         : rise - mlp_table_rise(bin + 1, z));
    }
    for (int32_t i = 0; i < t->n_categories; i++) {
        const mlp_table_category *c = t->categories + i;
        const int32_t code = (int32_t)values[c->column];
        if (code < c->levels) entries = mlp_table_mark(c, c->words + code, dense, entries);
    }
    for (int32_t i = 0, low = 0; i < t->n_pairs; i++) {
        const int64_t first = (int64_t)values[t->paired_columns[2 * i]],
                      second = (int64_t)values[t->paired_columns[2 * i + 1]],
                      key = ((int64_t)i << 40) + (first << 20) + second;
        for (int32_t high = t->n_pair_keys - 1; low < high;) {
            const int32_t middle = low + (high - low) / 2;
            if (t->pair_keys[middle] < key)
                low = middle + 1;
            else
                high = middle;
        }
        if (t->pair_keys[low] == key) *entries++ = t->first_pair + low;
    }
    return entries;
}
