/* whet for C++17: a thin layer over the C headers, which document each call.
 *
 *  - A failure throws whet::Error, with whet's message.
 *  - Objects own their handles, and can be moved but not copied. They may be destroyed in any
 * order.
 *  - get() gives the C handle, for the calls that are not wrapped here. Pass those to whet::check.
 */
#ifndef WHET_WHET_HPP
#define WHET_WHET_HPP

#include <algorithm>
#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>
#include <whet/whet.h>

namespace whet
{

class Error : public std::runtime_error
{
  public:
    Error(whet_status status, const std::string &message) : runtime_error(message), status_(status)
    {
    }

    whet_status status() const noexcept
    {
        return status_;
    }

  private:
    whet_status status_;
};

inline void check(whet_status status)
{
    if (status != WHET_OK)
        throw Error(status, whet_last_error());
}

/* Return false to cancel. An exception cancels too, and is thrown again by the call. */
using Progress = std::function<bool(const whet_progress &)>;
/* Called on whichever thread is inside whet. It must not call whet; its exceptions are dropped. */
using Log = std::function<void(whet_log_level, const char *)>;

namespace detail
{

template <typename Struct, void (*init)(Struct *, size_t)> struct Initialised : Struct {
    Initialised() : Struct()
    {
        init(this, sizeof(Struct));
    }
};

template <typename Object, void (*release)(Object *)> class Handle
{
  public:
    /* Takes over a handle from the C interface. */
    explicit Handle(Object *object) : object_(object, Release{})
    {
    }

    Object *get() const noexcept
    {
        return object_.get();
    }

  protected:
    /* `callbacks` lasts until the handle has been released. */
    template <typename Make, typename... Arguments>
    Handle(std::shared_ptr<const void> callbacks, Make make, Arguments... arguments)
        : object_(nullptr, Release{std::move(callbacks)})
    {
        Object *made = nullptr;
        check(make(&made, arguments...));
        object_.reset(made);
    }

    const std::shared_ptr<const void> &callbacks() const noexcept
    {
        return object_.get_deleter().callbacks;
    }

  private:
    struct Release {
        std::shared_ptr<const void>
            callbacks; // NOLINT(misc-non-private-member-variables-in-classes)

        void operator()(Object *object) const noexcept
        {
            release(object);
        }
    };

    std::unique_ptr<Object, Release> object_;
};

/* Runs a call that takes options with a progress callback. */
template <typename Options, typename Call>
void with_progress(Options options, const Progress &progress, Call call)
{
    struct Relay {
        const Progress *progress;
        std::exception_ptr thrown;
    } relay{&progress, nullptr};
    if (progress) {
        options.progress_user = &relay;
        options.progress = [](void *user, const whet_progress *state) noexcept {
            auto *own = static_cast<Relay *>(user);
            try {
                return !own->thrown && (*own->progress)(*state);
            } catch (...) {
                own->thrown = std::current_exception();
                return false;
            }
        };
    }
    const whet_status status = call(&options);
    if (relay.thrown)
        std::rethrow_exception(relay.thrown);
    check(status);
}

inline std::vector<const char *> c_strings(const std::vector<std::string> &names)
{
    std::vector<const char *> pointers(names.size());
    std::transform(names.begin(), names.end(), pointers.begin(),
                   [](const std::string &name) { return name.c_str(); });
    return pointers;
}

} // namespace detail

/* The C structs, which start with their defaults. */
using DeviceOptions = detail::Initialised<whet_device_options, whet_device_options_init>;
using ModelOptions = detail::Initialised<whet_model_options, whet_model_options_init>;
using Preprocessing = detail::Initialised<whet_preprocessing, whet_preprocessing_init>;
using PredictorOptions = detail::Initialised<whet_predictor_options, whet_predictor_options_init>;
using DatasetOptions = detail::Initialised<whet_dataset_options, whet_dataset_options_init>;
using TrainerOptions = detail::Initialised<whet_trainer_options, whet_trainer_options_init>;
using FinetuneOptions = detail::Initialised<whet_finetune_options, whet_finetune_options_init>;
using EvaluateOptions = detail::Initialised<whet_evaluate_options, whet_evaluate_options_init>;
using QuantizeOptions = detail::Initialised<whet_quantize_options, whet_quantize_options_init>;

/* A view of pixels. Copies share them. */
class Image : public whet_image
{
  public:
    Image() : whet_image()
    {
    }

    /* The pixels must outlive the view. */
    Image(const whet_image &view) : whet_image(view)
    {
    }

    /* From a cv::Mat of 8 or 16 bits or floats, in grey, BGR or BGRA. No pixel is copied, and the
     * view keeps a reference to them, as another cv::Mat would. */
    template <typename Mat, typename = decltype(std::declval<const Mat &>().step[0])>
    Image(const Mat &mat) : whet_image(), owner_(std::make_shared<Mat>(mat))
    {
        enum { BYTES = 0, SHORTS = 2, FLOATS = 5 }; /* CV_8U, CV_16U and CV_32F */
        const int depth = mat.depth();
        const int channels = mat.channels();
        if (mat.empty())
            throw Error(WHET_INVALID_ARGUMENT, "the cv::Mat is empty");
        if (mat.dims != 2 || channels == 2 || channels > 4 ||
            (depth != BYTES && depth != SHORTS && depth != FLOATS))
            throw Error(WHET_INVALID_ARGUMENT, "a cv::Mat must have 2 dimensions, 1, 3 or 4 "
                                               "channels, and the depth CV_8U, CV_16U or CV_32F");
        data = mat.data;
        width = mat.cols;
        height = mat.rows;
        row_stride = mat.step[0];
        format = channels == 1 ? WHET_PIXEL_GREY : channels == 3 ? WHET_PIXEL_BGR : WHET_PIXEL_BGRA;
        dtype = depth == BYTES ? WHET_U8 : depth == SHORTS ? WHET_U16 : WHET_F32;
    }

    /* Reads a file, and keeps its depth. */
    static Image load(const std::string &path)
    {
        whet_image *loaded = nullptr;
        check(whet_image_load_unchanged(&loaded, path.c_str()));
        Image image(*loaded);
        image.owner_ = std::shared_ptr<whet_image>(loaded, whet_image_free);
        return image;
    }

  private:
    std::shared_ptr<const void> owner_;
};

/* The JSON of an evaluation, an epoch or the like, whose numbers can be read by name. */
class Report
{
  public:
    explicit Report(std::string json = "{}") : json_(std::move(json))
    {
    }

    double metric(const std::string &name) const
    {
        return read(name.c_str(), nullptr);
    }

    double metric(const std::string &name, const std::string &label) const
    {
        return read(name.c_str(), label.c_str());
    }

    const std::string &json() const noexcept
    {
        return json_;
    }

    /* Takes over text that the C interface handed out. */
    static Report adopt(char *json)
    {
        const std::unique_ptr<char, void (*)(char *)> owner(json, whet_text_free);
        return json ? Report(json) : Report();
    }

  private:
    double read(const char *name, const char *label) const
    {
        double value = 0;
        check(whet_metric(&value, json_.c_str(), name, label));
        return value;
    }

    std::string json_;
};

class Device : public detail::Handle<whet_device, whet_device_free>
{
  public:
    explicit Device(const std::string &name = "auto", const DeviceOptions &options = {},
                    Log log = nullptr)
        : Device(name, options, log ? std::make_shared<Log>(std::move(log)) : nullptr, 0)
    {
    }

    std::string name() const
    {
        return whet_device_name(get());
    }

  private:
    friend class Predictor;
    friend class Trainer;

    Device(const std::string &name, DeviceOptions options, const std::shared_ptr<Log> &log, int)
        : Handle(log, whet_device_open, name.c_str(), logging(options, log.get()))
    {
    }

    static const whet_device_options *logging(whet_device_options &options, Log *log)
    {
        if (log) {
            options.log_user = log;
            options.log = [](void *user, whet_log_level level, const char *message) noexcept {
                try {
                    (*static_cast<Log *>(user))(level, message);
                } catch (...) {
                    return;
                }
            };
        }
        return &options;
    }
};

class Model : public detail::Handle<whet_model, whet_model_free>
{
  public:
    explicit Model(whet_model *model) : Handle(model)
    {
    }

    explicit Model(const std::string &source, const ModelOptions &options = {})
        : Handle(nullptr, whet_model_open, source.c_str(), &options)
    {
    }

    Model adapt(const std::vector<std::string> &names, whet_head head = WHET_HEAD_AUTO,
                uint64_t seed = 0) const
    {
        whet_model *made = nullptr;
        check(whet_model_adapt(&made, get(), detail::c_strings(names).data(), names.size(), head,
                               seed));
        return Model(made);
    }

    void save(const std::string &directory) const
    {
        check(whet_model_save(get(), directory.c_str()));
    }

    void export_onnx(const std::string &path) const
    {
        check(whet_model_export(get(), path.c_str()));
    }

    whet_task task() const
    {
        return whet_model_task(get());
    }

    std::vector<std::string> classes() const
    {
        std::vector<std::string> names(whet_model_class_count(get()));
        for (size_t i = 0; i < names.size(); i++)
            names[i] = whet_model_class_name(get(), i);
        return names;
    }

    Preprocessing preprocessing() const
    {
        Preprocessing own;
        check(whet_model_get_preprocessing(get(), &own));
        return own;
    }

    void set_preprocessing(const Preprocessing &preprocessing)
    {
        check(whet_model_set_preprocessing(get(), &preprocessing));
    }
};

/* An image with what its task needs: a mask to segment, or boxes to detect. */
struct Sample {
    Image image;
    Image mask{};
    std::vector<whet_box> boxes{};
};

/* Images that your program holds. whet_dataset_source says when each function is called. */
struct Source {
    whet_task task = WHET_TASK_CLASSIFY;
    std::vector<std::string> classes;
    size_t count = 0;
    size_t validation_count = 0;
    std::function<std::vector<int32_t>(size_t index)> labels;
    std::function<std::vector<float>(size_t index)> values;
    /* Called on several threads at once. An exception fails the call, with its message. */
    std::function<Sample(size_t index)> read;
};

class Dataset : public detail::Handle<whet_dataset, whet_dataset_free>
{
  public:
    explicit Dataset(const std::string &path, const DatasetOptions &options = {})
        : Handle(nullptr, whet_dataset_open, path.c_str(), &options)
    {
    }

    explicit Dataset(Source source, const DatasetOptions &options = {})
        : Dataset(std::make_shared<Relay>(Relay{std::move(source), nullptr}), options)
    {
    }

    size_t count(whet_split split = WHET_SPLIT_TRAIN) const
    {
        return whet_dataset_count(get(), split);
    }

  private:
    struct Relay {
        Source source;
        std::exception_ptr thrown; /* while the data set was made */
    };

    struct Held {
        Sample sample;
        std::string error;
    };

    Dataset(const std::shared_ptr<Relay> &relay, const DatasetOptions &options)
        : Handle(relay, create, relay.get(), &options)
    {
    }

    /* Copies a list of one number a class, or of at most that many. */
    template <typename Number>
    static size_t fetch(Relay &relay, const std::function<std::vector<Number>(size_t)> &function,
                        size_t index, Number *numbers, size_t least) noexcept
    {
        try {
            const std::vector<Number> given = function(index);
            const size_t most = std::max<size_t>(relay.source.classes.size(), 1);
            if (given.size() < least || given.size() > most)
                throw Error(WHET_INVALID_ARGUMENT, "image " + std::to_string(index) + " has " +
                                                       std::to_string(given.size()) +
                                                       " labels or values, for " +
                                                       std::to_string(most) + " classes");
            std::copy(given.begin(), given.end(), numbers);
            return given.size();
        } catch (...) {
            if (!relay.thrown)
                relay.thrown = std::current_exception();
            return 0;
        }
    }

    static whet_status read(void *user, size_t index, whet_sample *sample) noexcept
    {
        Held *held = nullptr;
        try {
            sample->handle = held = new Held();
            try {
                held->sample = static_cast<Relay *>(user)->source.read(index);
            } catch (const std::exception &error) {
                held->error = error.what();
                sample->error = held->error.c_str();
                return WHET_IO_ERROR;
            }
        } catch (...) {
            return WHET_IO_ERROR;
        }
        sample->image = held->sample.image;
        sample->mask = held->sample.mask;
        sample->boxes = held->sample.boxes.data();
        sample->box_count = held->sample.boxes.size();
        return WHET_OK;
    }

    static whet_status create(whet_dataset **out, Relay *relay, const whet_dataset_options *options)
    {
        const std::vector<const char *> names = detail::c_strings(relay->source.classes);
        detail::Initialised<whet_dataset_source, whet_dataset_source_init> source;
        source.task = relay->source.task;
        source.classes = names.data();
        source.class_count = names.size();
        source.count = relay->source.count;
        source.validation_count = relay->source.validation_count;
        source.user = relay;
        source.read = relay->source.read ? read : nullptr;
        source.release = [](void *, whet_sample *sample) {
            delete static_cast<Held *>(sample->handle);
        };
        if (relay->source.labels)
            source.labels = [](void *user, size_t index, int32_t *labels) {
                auto &own = *static_cast<Relay *>(user);
                return fetch(own, own.source.labels, index, labels, 0);
            };
        if (relay->source.values)
            source.values = [](void *user, size_t index, float *values) {
                auto &own = *static_cast<Relay *>(user);
                fetch(own, own.source.values, index, values,
                      std::max<size_t>(own.source.classes.size(), 1));
            };
        const whet_status status = whet_dataset_create(out, &source, options);
        if (relay->thrown) {
            whet_dataset_free(*out);
            std::rethrow_exception(relay->thrown);
        }
        return status;
    }
};

/* The answers for one call's images. It is valid until its predictor's next call, or its end. */
class Result
{
  public:
    const whet_result *get() const noexcept
    {
        return result_;
    }

    /* At most k classes, best first. */
    std::vector<whet_prediction> top(size_t k, size_t sample = 0) const
    {
        std::vector<whet_prediction> best(std::min(k, std::max<size_t>(class_count_, 1)));
        check(whet_result_top(result_, sample, best.data(), best.size()));
        return best;
    }

    whet_prediction best(size_t sample = 0) const
    {
        return top(1, sample).front();
    }

    /* A negative threshold stands for the model's own. */
    std::vector<whet_detection> boxes(double threshold = -1, size_t sample = 0) const
    {
        const auto [width, height] = size_of(sample);
        size_t count = 0;
        check(whet_result_boxes(result_, sample, width, height, threshold, nullptr, 0, &count));
        std::vector<whet_detection> found(count);
        check(whet_result_boxes(result_, sample, width, height, threshold, found.data(), count,
                                &count));
        return found;
    }

    /* These two have a number for each of the image's pixels, row by row. */
    std::vector<int32_t> mask(size_t sample = 0) const
    {
        return by_pixel(whet_result_mask, sample);
    }

    std::vector<float> heat_map(size_t sample = 0) const
    {
        return by_pixel(whet_result_heat_map, sample);
    }

    whet_anomaly anomaly(size_t sample = 0) const
    {
        whet_anomaly verdict{};
        check(whet_result_anomaly(result_, sample, &verdict));
        return verdict;
    }

    /* An output of the whole batch, such as "embedding", or a regression's "values". */
    whet_tensor tensor(const std::string &name) const
    {
        whet_tensor found{};
        check(whet_result_get(result_, name.c_str(), &found));
        return found;
    }

  private:
    friend class Predictor;

    std::pair<int, int> size_of(size_t sample) const
    {
        if (sample >= sizes_.size())
            throw Error(WHET_INVALID_ARGUMENT, "the batch has no image " + std::to_string(sample));
        return sizes_[sample];
    }

    template <typename Number>
    std::vector<Number> by_pixel(whet_status (*read)(const whet_result *, size_t, int, int,
                                                     Number *),
                                 size_t sample) const
    {
        const auto [width, height] = size_of(sample);
        std::vector<Number> pixels(static_cast<size_t>(width) * static_cast<size_t>(height));
        check(read(result_, sample, width, height, pixels.data()));
        return pixels;
    }

    const whet_result *result_ = nullptr;
    size_t class_count_ = 0;
    std::vector<std::pair<int, int>> sizes_;
};

/* It serves one thread at a time. */
class Predictor : public detail::Handle<whet_predictor, whet_predictor_free>
{
  public:
    Predictor(const Model &model, const Device &device, const PredictorOptions &options = {})
        : Handle(device.callbacks(), whet_predictor_create, model.get(), device.get(), &options),
          class_count_(whet_model_class_count(model.get()))
    {
    }

    /* Compiles for batches of `count` such images, so that the first is as fast as the rest. */
    void prepare(const Image &like, size_t count = 1)
    {
        const std::vector<whet_image> views(count, like);
        check(whet_predictor_prepare_images(get(), views.data(), count));
    }

    Result run_batch(const std::vector<Image> &images)
    {
        const std::vector<whet_image> views(images.begin(), images.end());
        Result result;
        check(whet_predictor_run_images(get(), views.data(), views.size(), &result.result_));
        result.class_count_ = class_count_;
        for (const whet_image &view : views)
            result.sizes_.emplace_back(view.width, view.height);
        return result;
    }

    Result run(const Image &image)
    {
        return run_batch({image});
    }

  private:
    size_t class_count_;
};

class Trainer : public detail::Handle<whet_trainer, whet_trainer_free>
{
  public:
    Trainer(const Model &model, const Device &device, const TrainerOptions &options = {})
        : Handle(device.callbacks(), whet_trainer_create, model.get(), device.get(), &options)
    {
    }

    whet_step step(const std::vector<Image> &images, const whet_tensor &targets)
    {
        const std::vector<whet_image> views(images.begin(), images.end());
        detail::Initialised<whet_batch, whet_batch_init> batch;
        batch.images = views.data();
        batch.image_count = views.size();
        batch.targets = &targets;
        detail::Initialised<whet_step, whet_step_init> outcome;
        check(whet_trainer_step(get(), &batch, &outcome));
        return outcome;
    }

    /* For a classifier: a class for each image. */
    whet_step step(const std::vector<Image> &images, const std::vector<int32_t> &labels)
    {
        whet_tensor targets{};
        targets.data = labels.data();
        targets.dtype = WHET_I32;
        targets.rank = 1;
        targets.shape[0] = static_cast<int64_t>(labels.size());
        return step(images, targets);
    }

    Model snapshot() const
    {
        whet_model *made = nullptr;
        check(whet_trainer_snapshot(&made, get()));
        return Model(made);
    }
};

/* Cancelling throws, unless `model_on_cancel` is set. */
inline Model finetune(const Model &model, const Dataset &data, const Device &device,
                      const FinetuneOptions &options = {}, const Progress &progress = nullptr)
{
    Model tuned(static_cast<whet_model *>(nullptr));
    detail::with_progress(options, progress, [&](const whet_finetune_options *own) {
        whet_model *made = nullptr;
        const whet_status status = whet_finetune(&made, model.get(), data.get(), device.get(), own);
        tuned = Model(made);
        return made ? WHET_OK : status;
    });
    return tuned;
}

inline Report evaluate(const Model &model, const Dataset &data, const Device &device,
                       const EvaluateOptions &options = {}, const Progress &progress = nullptr)
{
    Report report;
    detail::with_progress(options, progress, [&](const whet_evaluate_options *own) {
        char *json = nullptr;
        const whet_status status = whet_evaluate(&json, model.get(), data.get(), device.get(), own);
        report = Report::adopt(json);
        return status;
    });
    return report;
}

/* The model in 8 bits, and what that cost. */
inline std::pair<Model, Report> quantize(const Model &model, const Dataset &data,
                                         const Device &device, const QuantizeOptions &options = {},
                                         const Progress &progress = nullptr)
{
    std::pair<Model, Report> outcome(Model(static_cast<whet_model *>(nullptr)), Report());
    detail::with_progress(options, progress, [&](const whet_quantize_options *own) {
        whet_model *made = nullptr;
        char *json = nullptr;
        const whet_status status =
            whet_quantize(&made, &json, model.get(), data.get(), device.get(), own);
        outcome.first = Model(made);
        outcome.second = Report::adopt(json);
        return status;
    });
    return outcome;
}

} // namespace whet

#endif
