// Analyses two seconds of speech, and synthesises it again.

#include "driver.h"
#include "world/cheaptrick.h"
#include "world/d4c.h"
#include "world/dio.h"
#include "world/stonemask.h"
#include "world/synthesis.h"
#include <vector>

static double energy(const std::vector<double> &sound) {
  double sum = 0;
  for (double sample : sound)
    sum += sample * sample;
  return sum;
}

int main(int argc, char **argv) {
  Input input = read_input(argc, argv);
  const int rate = 16000, length = 2 * rate;
  CHECK(input.size >= 2 * length);
  std::vector<double> sound(length), again(length);
  for (int i = 0; i < length; ++i)
    sound[i] = ((int16_t *)input.bytes)[i] / 32768.0;

  DioOption pitching;
  InitializeDioOption(&pitching);
  int frames = GetSamplesForDIO(rate, length, pitching.frame_period);
  std::vector<double> times(frames), rough(frames), pitch(frames);
  Dio(sound.data(), length, rate, &pitching, times.data(), rough.data());
  StoneMask(sound.data(), length, rate, times.data(), rough.data(), frames,
            pitch.data());

  CheapTrickOption shaping;
  InitializeCheapTrickOption(rate, &shaping);
  D4COption breathing;
  InitializeD4COption(&breathing);
  std::vector<double *> envelope(frames), noise(frames);
  for (int i = 0; i < frames; ++i) {
    envelope[i] = new double[shaping.fft_size];
    noise[i] = new double[shaping.fft_size];
  }
  CheapTrick(sound.data(), length, rate, times.data(), pitch.data(), frames,
             &shaping, envelope.data());
  D4C(sound.data(), length, rate, times.data(), pitch.data(), frames,
      shaping.fft_size, &breathing, noise.data());
  Synthesis(pitch.data(), frames, envelope.data(), noise.data(),
            shaping.fft_size, pitching.frame_period, rate, length,
            again.data());
  CHECK(fabs(log(energy(again) / energy(sound))) < 0.5);
  print_hash(again.data(), sizeof(double) * length);
}
