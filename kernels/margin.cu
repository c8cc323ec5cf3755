// The margin and the loss of each row of scores, with one block per row. The definition is in
// margin.py.

// `reject` is -1 if there is no such class.
extern "C" __global__ void margins_and_losses(float* out, const float* scores, const int* classes,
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
        float margin = named - others, loss = margin;
        if (targeted) {
            const float top = Max()(named, others);
            float sum = 0.0f;
            THREAD_LOOP(k, class_count) sum += expf(score[k] - top);
            margin = others - named;
            loss = logf(block_reduce(sum, Sum())) - (named - top);
        }
        if (threadIdx.x == 0) out[row] = margin, out[rows + row] = loss;
    }
}
