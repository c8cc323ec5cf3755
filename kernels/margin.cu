// The margin of each row of scores; one block a row. The definition is in margin.py.

#define LOWEST -3.402823466e38f

// `reject` is -1 if there is no such class.
extern "C" __global__ void margins(float* out, const float* scores, const int* classes,
                                   int targeted, int reject, int class_count, i64 rows) {
    BLOCK_LOOP(row, rows) {
        const float* score = scores + row * class_count;
        const int own = classes[row], ally = targeted || reject < 0 ? own : reject;
        float others = LOWEST;
        THREAD_LOOP(k, class_count) {
            if (k != own && k != ally) others = Max()(others, score[k]);
        }
        others = block_reduce(others, Max());
        const float named = Max()(score[own], score[ally]);
        if (threadIdx.x == 0) out[row] = targeted ? others - named : named - others;
    }
}
