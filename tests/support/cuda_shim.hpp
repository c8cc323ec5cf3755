// Runs CUDA kernels on the CPU. A block's threads are fibres that yield at __syncthreads().
#include <math.h>
#include <stdlib.h>
#include <ucontext.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __shared__ static

struct Index { unsigned x; };
static Index threadIdx, blockIdx, blockDim, gridDim;

struct Fibre { ucontext_t context; bool done; char stack[1 << 15]; };
static std::vector<Fibre> fibres(1024);
static ucontext_t scheduler;
static std::function<void()> body;
static bool in_fibre, met_barrier;

static void __syncthreads() {
    if (!in_fibre) abort();  // the first block met no barrier, but this one does
    met_barrier = true;
    swapcontext(&fibres[threadIdx.x].context, &scheduler);
}

static void run_block_in_fibres() {
    for (unsigned t = 0; t < blockDim.x; ++t) {
        Fibre& fibre = fibres[t];
        getcontext(&fibre.context);
        fibre.context.uc_stack.ss_sp = fibre.stack;
        fibre.context.uc_stack.ss_size = sizeof fibre.stack;
        fibre.context.uc_link = &scheduler;
        fibre.done = false;
        makecontext(&fibre.context, [] { body(); fibres[threadIdx.x].done = true; }, 0);
    }
    in_fibre = true;
    for (unsigned left = blockDim.x; left;) {
        for (unsigned turn = 0; turn < blockDim.x; ++turn) {
            // Odd blocks run backwards, so that a missing barrier shows in one order or the other.
            threadIdx.x = blockIdx.x % 2 ? blockDim.x - 1 - turn : turn;
            swapcontext(&scheduler, &fibres[threadIdx.x].context);
            left -= fibres[threadIdx.x].done;
        }
        if (left && left != blockDim.x) abort();  // the threads disagree on their barriers
    }
    in_fibre = false;
}

template <class... Parameter, size_t... I>
void call(void (*kernel)(Parameter...), void** values, std::index_sequence<I...>) {
    kernel(*static_cast<Parameter*>(values[I])...);
}

template <class... Parameter>
void launch(void (*kernel)(Parameter...), unsigned blocks, unsigned threads, void** values) {
    body = [=] { call(kernel, values, std::index_sequence_for<Parameter...>()); };
    gridDim.x = blocks, blockDim.x = threads, met_barrier = false;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        if (blockIdx.x == 0 || met_barrier) run_block_in_fibres();
        else for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) body();
    }
}

// A parameter's type in NumPy's words, with * for an array.
static std::string name(float*) { return "float32"; }
static std::string name(int*) { return "int32"; }
static std::string name(long long*) { return "int64"; }
static std::string name(bool*) { return "bool"; }
template <class T> std::string name(T**) { return name((std::remove_const_t<T>*)nullptr) + "*"; }

template <class... Parameter>
const char* signature(void (*)(Parameter...)) {
    static std::string text;
    text = ((name((Parameter*)nullptr) + " ") + ...);
    return text.c_str();
}

#define EXPORT(kernel)                                                               \
    extern "C" const char* signature_##kernel() { return signature(kernel); }        \
    extern "C" void launch_##kernel(unsigned blocks, unsigned threads, void** values) { \
        launch(kernel, blocks, threads, values);                                     \
    }
