// What whet.hpp adds to the C interface: ownership, exceptions, lambdas, and cv::Mat.
// usage: wrapper DATA, with the images of make_images.
#include <cmath>
#include <iostream>
#include <opencv2/core.hpp>
#include <whet/whet.hpp>

namespace
{

void require(bool holds, const std::string &what)
{
    if (!holds)
        throw std::logic_error("FAILED: " + what);
}

template <typename Thrown = whet::Error, typename Call> void throws(const char *text, Call call)
{
    try {
        call();
    } catch (const Thrown &error) {
        require(std::string(error.what()).find(text) != std::string::npos, error.what());
        return;
    }
    require(false, std::string("nothing was thrown for: ") + text);
}

whet::Model small_model()
{
    whet::Model model = whet::Model("resnet18:width=12%").adapt({"dark", "light"});
    whet::Preprocessing preprocessing = model.preprocessing();
    preprocessing.width = preprocessing.height = 16;
    model.set_preprocessing(preprocessing);
    return model;
}

void errors_carry_whets_status_and_message()
{
    throws("there is no device 'abacus'", [] { const whet::Device device("abacus"); });
    try {
        whet::Image::load("missing.png");
        require(false, "a missing file was loaded");
    } catch (const whet::Error &error) {
        require(error.status() == WHET_IO_ERROR, "the status of a missing file");
    }
}

float first_logit(whet::Predictor &predictor, const whet::Image &image)
{
    return *static_cast<const float *>(predictor.run(image).tensor("logits").data);
}

void a_mat_is_read_as_bgr_with_its_stride_and_depth()
{
    whet::Predictor predictor(small_model(), whet::Device("cpu"));
    cv::Mat whole(40, 50, CV_8UC3);
    cv::randu(whole, 0, 256);
    const cv::Mat part = whole(cv::Rect(3, 5, 30, 20));
    std::vector<unsigned char> rgb;
    for (int row = 0; row < part.rows; row++)
        for (int i = 0; i < 3 * part.cols; i++)
            rgb.push_back(part.at<cv::Vec3b>(row, i / 3)[2 - i % 3]);
    whet::Image plain;
    plain.data = rgb.data();
    plain.width = part.cols;
    plain.height = part.rows;
    plain.dtype = WHET_U8;
    require(first_logit(predictor, part) == first_logit(predictor, plain), "a region of a Mat");

    const whet::Image kept = cv::Mat(part.clone());
    const cv::Mat other(part.size(), CV_8UC3, cv::Scalar(0));
    require(first_logit(predictor, kept) == first_logit(predictor, plain), "a temporary Mat");

    require(whet::Image(cv::Mat(2, 2, CV_16UC1)).dtype == WHET_U16, "16 bits");
    require(whet::Image(cv::Mat(2, 2, CV_32FC4)).format == WHET_PIXEL_BGRA, "four channels");
    throws("CV_8U", [] { whet::Image(cv::Mat(2, 2, CV_64FC3)); });
    throws("empty", [] { whet::Image{cv::Mat()}; });
    require(predictor.run(part).top(5).size() == 2, "top-5 of two classes");
    throws("no image 1", [&] { predictor.run(part).mask(1); });
}

void a_log_lasts_as_long_as_a_predictor_needs_it()
{
    auto alive = std::make_shared<int>();
    const std::weak_ptr<int> watcher = alive;
    {
        const whet::Predictor predictor(
            small_model(), whet::Device("cpu", {}, [alive](whet_log_level, const char *) {}));
        alive.reset();
        require(!watcher.expired(), "the log was freed before the predictor");
    }
    require(watcher.expired(), "the log leaked");
}

void progress_cancels_and_its_exceptions_come_through(const whet::Dataset &data)
{
    const whet::Device device("cpu");
    const whet::Model model = small_model();
    const auto cancel = [](const whet_progress &) { return false; };
    throws("cancel", [&] { whet::finetune(model, data, device, {}, cancel); });
    throws<std::range_error>("mine", [&] {
        whet::evaluate(model, data, device, {},
                       [](const whet_progress &) -> bool { throw std::range_error("mine"); });
    });
    whet::FinetuneOptions options;
    options.model_on_cancel = true;
    require(whet::finetune(model, data, device, options, cancel).classes().at(1) == "light",
            "a model on cancel");
}

void metrics_are_read_by_name(const whet::Dataset &data)
{
    const whet::Report report(R"({"top1": 0.75, "r2": null, "ok": true, "split": "val",
        "classes": [{"label": "a", "recall": 0.5}, {"label": "b", "recall": 1}]})");
    require(report.metric("top1") == 0.75 && report.metric("ok") == 1, "plain metrics");
    require(std::isnan(report.metric("r2")), "a metric that was not measured");
    require(report.metric("recall", "a") == 0.5 && report.metric("recall", "b") == 1, "by class");
    throws("no metric 'split'; it has top1, r2, ok", [&] { report.metric("split"); });
    throws("no class 'c'", [&] { report.metric("recall", "c"); });

    const whet::Device device("cpu");
    require(whet::evaluate(small_model(), data, device).metric("count") ==
                static_cast<double>(data.count(WHET_SPLIT_VALIDATION)),
            "an evaluation's count");
    require(whet::quantize(small_model(), data, device).second.metric("layers") > 0, "quantizing");
}

void a_sources_faults_are_named()
{
    whet::Source source;
    source.classes = {"dark", "light"};
    source.count = 10;
    source.read = [](size_t) -> whet::Sample { throw std::runtime_error("the camera is off"); };
    source.labels = [](size_t) { return std::vector<int32_t>(3); };
    throws("image 0 has 3 labels", [&] { const whet::Dataset data(source); });
    source.labels = [](size_t index) { return std::vector<int32_t>{index % 2 == 1}; };
    throws("the camera is off",
           [&] { whet::finetune(small_model(), whet::Dataset(source), whet::Device("cpu")); });
}

} // namespace

int main(int argc, char **argv)
{
    try {
        require(argc == 2, "usage: wrapper DATA");
        const whet::Dataset data(argv[1]);
        errors_carry_whets_status_and_message();
        a_mat_is_read_as_bgr_with_its_stride_and_depth();
        a_log_lasts_as_long_as_a_predictor_needs_it();
        progress_cancels_and_its_exceptions_come_through(data);
        metrics_are_read_by_name(data);
        a_sources_faults_are_named();
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
    std::cout << "passed\n";
}
