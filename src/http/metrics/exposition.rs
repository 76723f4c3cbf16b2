//! Prometheus's text format, version 0.0.4.

use std::fmt::{Display, Write};

use crate::metrics::Latencies;

/// The upper bounds of every histogram's buckets.
const BOUNDS_US: [u64; 19] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000,
];

type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
pub struct Exposition {
    text: String,
    /// The metric that samples are being added to.
    name: String,
}

impl Exposition {
    pub fn gauge(&mut self, name: &str, help: &str) -> &mut Self {
        self.begin(format!("ringpost_{name}"), "gauge", help)
    }

    pub fn counter(&mut self, name: &str, help: &str) -> &mut Self {
        self.begin(format!("ringpost_{name}_total"), "counter", help)
    }

    pub fn histogram(&mut self, name: &str, help: &str) -> &mut Self {
        self.begin(format!("ringpost_{name}_seconds"), "histogram", help)
    }

    pub fn value(&mut self, value: impl Display) {
        self.sample(&[], value);
    }

    pub fn sample(&mut self, labels: Labels, value: impl Display) {
        self.line("", labels, value);
    }

    /// Adds a sample for each value of one label.
    pub fn by(&mut self, label: &str, samples: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>) {
        for (label_value, value) in samples {
            self.sample(&[(label, label_value.as_ref())], value);
        }
    }

    /// Adds a histogram's buckets. Without `latencies` they are all zero, so that a rate sees the first event.
    pub fn latencies(&mut self, labels: Labels, latencies: Option<&Latencies>) {
        let (mut buckets, mut sum_ns) = ([0; BOUNDS_US.len() + 1], 0.0);
        for (latency_ns, count) in latencies.into_iter().flat_map(recorded) {
            buckets[BOUNDS_US.partition_point(|bound_us| bound_us * 1000 < latency_ns)] += count;
            sum_ns += latency_ns as f64 * count as f64;
        }
        let bounds = BOUNDS_US.iter().map(|&bound_us| (bound_us as f64 / 1e6).to_string()).chain(["+Inf".into()]);
        let mut count = 0;
        for (bound, in_bucket) in bounds.zip(buckets) {
            count += in_bucket;
            self.line("_bucket", &[labels, &[("le", &bound)]].concat(), count);
        }
        self.line("_sum", labels, sum_ns / 1e9);
        self.line("_count", labels, count);
    }

    pub fn finish(self) -> String {
        self.text
    }

    fn begin(&mut self, name: String, kind: &str, help: &str) -> &mut Self {
        writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}").expect("a String takes any write");
        self.name = name;
        self
    }

    fn line(&mut self, suffix: &str, labels: Labels, value: impl Display) {
        self.text.extend([&self.name, suffix]);
        for (index, (label, label_value)) in labels.iter().enumerate() {
            self.text.extend([if index == 0 { "{" } else { "," }, label, "=\""]);
            for letter in label_value.chars() {
                match letter {
                    '\\' | '"' => self.text.extend(['\\', letter]),
                    '\n' => self.text.push_str("\\n"),
                    _ => self.text.push(letter),
                }
            }
            self.text.push('"');
        }
        writeln!(self.text, "{} {value}", if labels.is_empty() { "" } else { "}" }).expect("a String takes any write");
    }
}

/// Each latency that was recorded, in nanoseconds and ascending, with how often.
pub fn recorded(latencies: &Latencies) -> impl Iterator<Item = (u64, u64)> {
    latencies.iter_recorded().map(|step| (latencies.median_equivalent(step.value_iterated_to()), step.count_at_value()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_line_or_its_quotes() {
        let mut out = Exposition::default();
        out.gauge("depth", "Depth.").sample(&[("queue", "a\"} 1\nforged \\é"), ("status", "ready")], 2);
        let sample = r#"ringpost_depth{queue="a\"} 1\nforged \\é",status="ready"} 2"#;
        assert_eq!(out.finish(), format!("# HELP ringpost_depth Depth.\n# TYPE ringpost_depth gauge\n{sample}\n"));
    }

    #[test]
    fn buckets_are_cumulative_and_in_seconds() {
        let mut latencies = Latencies::new(2).unwrap();
        for (latency_ns, count) in [(4_000, 3), (30_000, 2), (20_000_000_000, 1)] {
            latencies.record_n(latency_ns, count).unwrap();
        }
        let mut out = Exposition::default();
        out.histogram("wait", "Waits.").latencies(&[], Some(&latencies));
        let text = out.finish();
        for (bound, count) in [("0.00001", 3), ("0.000025", 3), ("0.00005", 5), ("10", 5), ("+Inf", 6)] {
            assert!(text.contains(&format!("ringpost_wait_seconds_bucket{{le=\"{bound}\"}} {count}\n")), "{text}");
        }
        let sum = text.lines().find_map(|line| line.strip_prefix("ringpost_wait_seconds_sum ")).unwrap();
        assert!((sum.parse::<f64>().unwrap() - 20.0).abs() < 0.2, "{sum}");
        assert!(text.ends_with("ringpost_wait_seconds_count 6\n"));
    }
}
