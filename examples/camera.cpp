// A camera loop with OpenCV. It prints what a classifier, detector or anomaly detector sees in each
// frame. CMakeLists.txt builds it, if OpenCV is installed.
//
//     ./camera tuned 0            the first camera
//     ./camera tuned line.mp4     a video, or numbered files such as frame-%03d.png
#include <iostream>
#include <opencv2/videoio.hpp>
#include <whet/whet.hpp>

namespace
{

void print(whet_task task, const whet::Result &result)
{
    if (task == WHET_TASK_DETECT) {
        for (const whet_detection &found : result.boxes())
            std::cout << ' ' << found.label << " at " << static_cast<int>(found.box[0]) << ','
                      << static_cast<int>(found.box[1]);
    } else if (task == WHET_TASK_ANOMALY) {
        std::cout << (result.anomaly().anomalous ? " anomalous" : " good");
    } else {
        std::cout << ' ' << result.best().label;
    }
}

void watch(const std::string &model_path, const std::string &source)
{
    const whet::Model model(model_path);
    whet::Predictor predictor(model, whet::Device("auto"));

    cv::VideoCapture camera;
    const bool is_number = source.find_first_not_of("0123456789") == std::string::npos;
    if (!(is_number ? camera.open(std::stoi(source)) : camera.open(source)))
        throw std::runtime_error("cannot open the camera or video " + source);

    // whet reads the frame where it lies, as BGR, and scales it for the model.
    cv::Mat frame;
    for (int number = 1; camera.read(frame); number++) {
        std::cout << "frame " << number << ':';
        print(model.task(), predictor.run(frame));
        std::cout << std::endl;
    }
}

} // namespace

int main(int argc, char **argv)
{
    if (argc != 3) {
        std::cerr << "usage: " << argv[0] << " MODEL CAMERA-NUMBER|VIDEO\n";
        return 2;
    }
    try {
        watch(argv[1], argv[2]);
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
