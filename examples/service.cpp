// A service that never stops answering. Two threads classify frames, while the main thread
// fine-tunes on frames in memory, and then hands them the new model. CMakeLists.txt builds it.
//
//     ./service [MODEL]
//
// Each model gets predictors that are compiled before the threads see them, so the first frame
// after a swap is as fast as the others. Training has a device of its own, to keep it to the cores
// that are left.
#include "frames.hpp"

#include <array>
#include <atomic>
#include <chrono>
#include <future>
#include <iomanip>
#include <iostream>
#include <mutex>

namespace
{

whet::Device open_device(int threads)
{
    whet::DeviceOptions options;
    options.threads = threads;
    return whet::Device("auto", options, [](whet_log_level level, const char *message) {
        if (level == WHET_LOG_WARNING)
            std::cerr << "warning: " << message << '\n';
    });
}

// What a thread has seen of one model.
struct Tally {
    int right = 0;
    std::vector<double> milliseconds;
};

class Worker
{
  public:
    static constexpr size_t frames_wanted = 200;

    // Called by the main thread, which does the slow part, and frees the old predictor.
    void hand_over(const whet::Model &model, const whet::Device &device)
    {
        std::mt19937 random;
        auto fresh = std::make_unique<whet::Predictor>(model, device);
        fresh->prepare(Frame(false, random).image());
        const std::lock_guard<std::mutex> lock(lock_);
        predictor_.swap(fresh);
        tally_ = {};
    }

    // Serves until it is told to stop, and has seen enough of the latest model.
    Tally serve(const std::atomic<bool> &stopping, unsigned seed)
    {
        using clock = std::chrono::steady_clock;
        std::mt19937 random(seed);
        for (;;) {
            const Frame frame(random() % 2 == 1, random);
            const std::lock_guard<std::mutex> lock(lock_);
            if (stopping && tally_.milliseconds.size() >= frames_wanted)
                return tally_;
            const auto start = clock::now();
            const whet_prediction best = predictor_->run(frame.image()).best();
            tally_.milliseconds.push_back(
                std::chrono::duration<double, std::milli>(clock::now() - start).count());
            tally_.right += static_cast<std::int32_t>(best.index) == frame.label();
        }
    }

  private:
    std::mutex lock_;
    std::unique_ptr<whet::Predictor> predictor_;
    Tally tally_;
};

whet::Model retrain(const whet::Model &model, const whet::Device &device)
{
    std::mt19937 random;
    std::vector<Frame> frames;
    frames.reserve(160);
    while (frames.size() < 160)
        frames.emplace_back(frames.size() % 2 == 1, random);

    whet::Source source;
    source.classes = model.classes();
    source.count = frames.size();
    source.labels = [&](size_t index) { return std::vector<std::int32_t>{frames[index].label()}; };
    source.read = [&](size_t index) { return whet::Sample{frames[index].image()}; };
    const whet::Dataset data(source);

    whet::FinetuneOptions options;
    options.epochs = 6;
    options.batch_size = 16;
    options.random_crop = false;
    whet::Model tuned = whet::finetune(model, data, device, options, [](const whet_progress &now) {
        if (now.stage == WHET_STAGE_EPOCH_END)
            std::cout << "epoch " << now.epoch << ": top-1 " << now.top1 << std::endl;
        return true;
    });
    const whet::Report report = whet::evaluate(tuned, data, device);
    std::cout << "it finds " << 100 * report.metric("recall", "scratched") << "% of scratches\n";
    return tuned;
}

void print(Tally tally)
{
    std::vector<double> &times = tally.milliseconds;
    std::cout << "after the swap: " << 100 * tally.right / times.size() << "% right; first frame "
              << times.front() << " ms, ";
    std::sort(times.begin(), times.end());
    std::cout << "median " << times[times.size() / 2] << " ms\n";
}

void run(const char *source)
{
    const whet::Model first = model_for_frames(source);
    const whet::Device serving = open_device(1);
    std::array<Worker, 2> workers;
    std::atomic<bool> stopping(false);
    std::vector<std::future<Tally>> threads;
    // Destroyed first, so that after an exception too the threads end.
    const std::shared_ptr<void> stopper(nullptr, [&](void *) { stopping = true; });
    for (Worker &worker : workers) {
        worker.hand_over(first, serving);
        threads.push_back(std::async(std::launch::async, &Worker::serve, &worker,
                                     std::cref(stopping), threads.size() + 1));
    }

    const whet::Model tuned = retrain(first, open_device(std::max(1, whet_default_threads() - 2)));
    for (Worker &worker : workers)
        worker.hand_over(tuned, serving);

    stopping = true;
    for (std::future<Tally> &thread : threads)
        print(thread.get());
}

} // namespace

int main(int argc, char **argv)
{
    std::cout << std::setprecision(3);
    try {
        run(argc > 1 ? argv[1] : "resnet18:width=25%");
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
