// Put before every .cu file. All launches are one-dimensional, with THREADS threads a block.

#define THREADS 256
#define GAPS 4
#define LOWEST -3.402823466e38f
typedef long long i64;

// Spread `count` items over the blocks, or over one block's threads.
#define BLOCK_LOOP(i, count) for (i64 i = blockIdx.x; i < (count); i += gridDim.x)
#define THREAD_LOOP(i, count) for (int i = threadIdx.x; i < (count); i += blockDim.x)

// Spread `planes` planes of `area` pixels over the grid, a block to each THREADS pixels. The
// indices are 32-bit, which divide far faster: widen `plane` before multiplying it by `area`.
#define PLANE_LOOP(plane, pixel, planes, area)                                       \
    for (unsigned tiles = ((area) + blockDim.x - 1) / blockDim.x, tile = blockIdx.x, \
                  plane, pixel;                                                      \
         plane = tile / tiles, pixel = tile % tiles * blockDim.x + threadIdx.x,      \
                  plane < (planes);                                                  \
         tile += gridDim.x)                                                          \
        if (pixel < (unsigned)(area))

struct Sum {
    __device__ float operator()(float a, float b) const { return a + b; }
};

// As np.maximum: a NaN on either side wins.
struct Max {
    __device__ float operator()(float a, float b) const { return (a > b || a != a) ? a : b; }
};

// Combine one value from each thread of the block; every thread gets the result.
template <class Op>
__device__ float block_reduce(float value, Op op) {
    __shared__ float partial[THREADS];
    __syncthreads();  // the last result may still be being read
    partial[threadIdx.x] = value;
    for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) {
            partial[threadIdx.x] = op(partial[threadIdx.x], partial[threadIdx.x + half]);
        }
    }
    __syncthreads();
    return partial[0];
}

__device__ inline float clamp(float value, float low, float high) {
    return fminf(fmaxf(value, low), high);
}

