//! The pauses between retries of something that keeps failing.

use std::time::Duration;

use backon::ExponentialBuilder;

/// Pauses that double from `first` up to `longest`, without end. Each is shortened at random by up
/// to half, so that masters do not retry in step.
pub fn jittered_backoff(first: Duration, longest: Duration) -> ExponentialBuilder {
    // backon's jitter lengthens a pause to as much as its double, so both bounds are halved.
    ExponentialBuilder::new()
        .with_min_delay(first / 2)
        .with_max_delay(longest / 2)
        .with_jitter()
        .without_max_times()
}

#[cfg(test)]
mod tests {
    use backon::BackoffBuilder;

    use super::*;

    #[test]
    fn each_pause_is_between_half_and_all_of_its_step() {
        let steps = [250, 500, 1000, 2000, 4000].into_iter().chain([5000; 100]);
        let mut pauses =
            jittered_backoff(Duration::from_millis(250), Duration::from_secs(5)).build();
        for step in steps {
            let pause = pauses.next().unwrap().as_millis();
            assert!((step / 2..=step).contains(&pause), "{pause} ms of {step}");
        }
    }
}
