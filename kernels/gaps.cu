// Gaps between scores, and their weights. The definitions, with shapes, are in gaps.py.

// Each row has one block. `ally` is -1 if there is none.
extern "C" __global__ void gaps(float* out, const float* scores, const int* classes,
                                const int* rivals, int ally, float sign, int class_count, i64 rows) {
    BLOCK_LOOP(row, rows) {
        const float* score = scores + row * class_count;
        const int own = classes[row], *rival = rivals + row * (GAPS - 1);
        const bool unnamed_only = ally < 0 && class_count > GAPS;
        float rest = LOWEST;
        THREAD_LOOP(k, class_count) {
            bool counts = k != own && k != ally;
            for (int gap = 0; gap < GAPS - 1; ++gap) counts &= !(unnamed_only && k == rival[gap]);
            if (counts) rest = Max()(rest, score[k]);
        }
        rest = block_reduce(rest, Max());
        THREAD_LOOP(gap, GAPS) {
            float lead = score[own] - (gap < GAPS - 1 ? score[rival[gap]] : rest);
            if (gap == GAPS - 1 && ally >= 0) lead += fmaxf(score[ally] - score[own], 0.0f);
            out[row * GAPS + gap] = sign * clamp(lead, -1e9f, 1e9f);
        }
    }
}

// Each slot has one thread. `eligible` may be null.
extern "C" __global__ void attention(float* out, const float* slot_gaps, const int* slots,
                                     const bool* eligible, int count) {
    PLANE_LOOP(plane, i, 1, count) {
        const float* own = slot_gaps + (i64)slots[i] * GAPS;
        float top = LOWEST;
        int least = -1;
        for (int gap = 0; gap < GAPS; ++gap) {
            top = fmaxf(top, own[gap]);
            if (eligible && eligible[i * GAPS + gap] && (least < 0 || own[gap] < own[least])) {
                least = gap;
            }
        }
        for (int gap = 0; gap < GAPS; ++gap) {
            out[i * GAPS + gap] =
                eligible ? gap == least : expf((own[gap] - top) / (0.25f * fabsf(top) + 1e-30f));
        }
    }
}
