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
static bool in_fibre;

static void __syncthreads() {
    if (!in_fibre) abort();  // the block's first thread met no barrier, but this one does
    swapcontext(&fibres[threadIdx.x].context, &scheduler);
}

// Run the current thread to its next barrier. Returns whether it finished instead.
static bool advance(bool first_time) {
    Fibre& fibre = fibres[threadIdx.x];
    if (first_time) {
        getcontext(&fibre.context);
        fibre.context.uc_stack.ss_sp = fibre.stack;
        fibre.context.uc_stack.ss_size = sizeof fibre.stack;
        fibre.context.uc_link = &scheduler;
        fibre.done = false;
        makecontext(&fibre.context, [] { body(); fibres[threadIdx.x].done = true; }, 0);
    }
    in_fibre = true;
    swapcontext(&scheduler, &fibre.context);
    in_fibre = false;
    return fibre.done;
}

static void run_block() {
    for (bool first_time = true, done = false; !done; first_time = false) {
        for (unsigned turn = 0; turn < blockDim.x; ++turn) {
            // Odd blocks run backwards, so that a missing barrier shows in one order or the other.
            threadIdx.x = blockIdx.x % 2 ? blockDim.x - 1 - turn : turn;
            if (turn == 0) done = advance(first_time);
            else if (first_time && done) body();  // with no barriers, a plain call will do
            else if (advance(first_time) != done) abort();  // the threads disagree on their barriers
        }
    }
}

template <class... Parameter, size_t... I>
void call(void (*kernel)(Parameter...), void** values, std::index_sequence<I...>) {
    kernel(*static_cast<Parameter*>(values[I])...);
}

template <class... Parameter>
void launch(void (*kernel)(Parameter...), unsigned blocks, unsigned threads, void** values) {
    body = [=] { call(kernel, values, std::index_sequence_for<Parameter...>()); };
    gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) run_block();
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
