// Stands in for PyTorch: it has the functions that the shim hooks, and calls them as PyTorch does.
#include <cstdint>
#include <memory>
#include <thread>

extern "C" int forwarded;
int forwarded;

namespace c10
{
struct Device {
    int8_t type, index;
};

void reportMemoryUsageToProfiler(void *, int64_t, size_t, size_t, Device)
{
    forwarded++;
}
} // namespace c10

namespace torch::autograd
{
// Each node calls the job's function, which says whether to throw.
struct Node {
    int (*apply)();
    virtual ~Node() = default;
};

namespace generated
{
struct AddmmBackward0 : Node {
};
} // namespace generated

struct GraphTask {
};
struct InputBuffer {
};
struct ReadyQueue {
};

struct Engine {
    void compute_dependencies(Node *root, GraphTask &task, uint64_t least_number);
    void evaluate_function(std::shared_ptr<GraphTask> &task, Node *node, InputBuffer &inputs,
                           const std::shared_ptr<ReadyQueue> &queue);
};

void Engine::compute_dependencies(Node *, GraphTask &, uint64_t)
{
    forwarded++;
}

void Engine::evaluate_function(std::shared_ptr<GraphTask> &, Node *node, InputBuffer &,
                               const std::shared_ptr<ReadyQueue> &)
{
    if (node->apply())
        throw 1;
}
} // namespace torch::autograd

static uintptr_t gradient;
static int node_throws;

// A free has a negative size. Type 1 is CUDA.
extern "C" void report_tensor(uintptr_t addr, int64_t size, int8_t type, int8_t device)
{
    c10::reportMemoryUsageToProfiler(reinterpret_cast<void *>(addr), size, 0, 0, {type, device});
}

static int make_gradient()
{
    report_tensor(gradient, 512, 1, 0);
    return node_throws;
}

// Runs one node: `hook`, or if that is NULL, one that makes a tensor at `addr`. Says if it threw.
extern "C" bool backward(int (*hook)(), uintptr_t addr, bool on_own_thread, bool throws)
{
    using namespace torch::autograd;
    Engine engine;
    generated::AddmmBackward0 node;
    auto task = std::make_shared<GraphTask>();
    bool threw = false;

    gradient = addr;
    node_throws = throws;
    node.apply = hook ? hook : make_gradient;
    engine.compute_dependencies(&node, *task, 0);
    auto evaluate = [&] {
        InputBuffer inputs;
        try {
            engine.evaluate_function(task, &node, inputs, nullptr);
        } catch (int) {
            threw = true;
        }
    };
    if (on_own_thread)
        std::thread(evaluate).join();
    else
        evaluate();
    return threw;
}
