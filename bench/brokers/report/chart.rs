//! The headline results as a bar chart in SVG. Each panel has its own scale, which starts at zero.

use super::{Comparison, Table};

/// The group, the place of the comparison in it, and the panel's title.
const PANELS: [(&str, usize, &str); 6] = [
    ("pipelined", 1, "Queue operations, in memory"),
    ("log-pipelined", 1, "Queue operations, with the log"),
    ("fanout", 2, "Topic deliveries"),
    ("unpipelined", 3, "Queue operations, unpipelined"),
    ("enqueue", 0, "Jobs enqueued"),
    ("take", 0, "Jobs taken and acknowledged"),
];
const PANEL_WIDTH: usize = 440;
const PANEL_HEIGHT: usize = 134;
const BAR_LEFT: f64 = 142.0;
const BAR_WIDTH_MAX: f64 = 210.0;
const STYLE: &str = "text{font:13px system-ui,sans-serif;fill:#1f2328}.title{font-size:15px;font-weight:600}\
    .note{font-size:12px;fill:#59636e}.page{fill:#fff}.rival{fill:#afb8c1}.subject{fill:#0969da}\
    @media(prefers-color-scheme:dark){text{fill:#f0f6fc}.note{fill:#9198a1}.page{fill:#0d1117}\
    .rival{fill:#59636e}.subject{fill:#4493f8}}";

pub fn chart(tables: &[Table]) -> String {
    let present = PANELS.iter().filter_map(|&(group, index, title)| {
        Some((title, tables.iter().find(|table| table.group == group)?.comparisons.get(index)?))
    });
    let panels: Vec<_> = present.enumerate().map(|(place, (title, results))| panel(place, title, results)).collect();
    let (width, height) = (2 * PANEL_WIDTH + 16, panels.len().div_ceil(2) * PANEL_HEIGHT + 8);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' viewBox='0 0 {width} {height}'>\n\
         <title>Ringpost beside its peers; longer is faster</title>\n<style>{STYLE}</style>\n\
         <rect class='page' width='100%' height='100%' rx='6'/>\n{}</svg>\n",
        panels.concat()
    )
}

fn panel(place: usize, title: &str, comparison: &Comparison) -> String {
    let (left, top) = (16 + place % 2 * PANEL_WIDTH, 28 + place / 2 * PANEL_HEIGHT);
    let longest = comparison.lines.iter().map(|line| line.median.result()).fold(0.0, f64::max);
    let bars = comparison.lines.iter().enumerate().map(|(row, line)| {
        let (top, width) = (29 + row * 22, line.median.result() / longest * BAR_WIDTH_MAX);
        let class = if line.server == comparison.subject { "subject" } else { "rival" };
        let (baseline, figure_left) = (top + 13, BAR_LEFT + width + 6.0);
        format!(
            "<text y='{baseline}'>{}</text>\
             <rect class='{class}' x='{BAR_LEFT}' y='{top}' width='{width:.1}' height='16' rx='2'/>\
             <text x='{figure_left:.1}' y='{baseline}'>{}</text>\n",
            escape(&line.server),
            comparison.unit.format(line.median.result()),
        )
    });
    format!(
        "<g transform='translate({left} {top})'>\n<text class='title'>{title}</text>\
         <text class='note' y='18'>{}</text>\n{}</g>\n",
        escape(&comparison.name),
        bars.collect::<String>()
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
