//! Groups of horizontal bars, as an SVG that reads on light and on dark pages.

use std::fmt::Write;

use crate::report::rounded;

const LINE: usize = 20;
const BARS_FROM: f64 = 130.0;
const LONGEST_BAR: f64 = 500.0;

/// Each group has its own scale. The first bar of each is ours.
pub fn draw(groups: &[(&str, Vec<(&str, f64)>)]) -> String {
    let (mut shapes, mut y) = (String::new(), 0);
    for (title, bars) in groups {
        y += LINE + 8;
        _ = writeln!(shapes, r#"<text x="12" y="{y}" font-weight="600">{title}</text>"#);
        let most = bars.iter().map(|(_, value)| *value).fold(0.0, f64::max);
        for (nth, (name, value)) in bars.iter().enumerate() {
            y += LINE;
            let (width, colour) = (LONGEST_BAR * value / most, if nth == 0 { "#1f6feb" } else { "#afb8c1" });
            _ = writeln!(shapes, r#"<text x="{}" y="{y}" text-anchor="end">{name}</text>"#, BARS_FROM - 8.0);
            _ = writeln!(
                shapes,
                r#"<rect x="{BARS_FROM}" y="{}" width="{width:.1}" height="14" fill="{colour}"/>"#,
                y - 11
            );
            _ = writeln!(shapes, r#"<text x="{:.1}" y="{y}">{}</text>"#, BARS_FROM + width + 6.0, rounded(*value));
        }
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"720\" height=\"{}\" font-family=\"sans-serif\" font-size=\"13\" \
         fill=\"#1f2328\">\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{shapes}</svg>\n",
        y + LINE
    )
}
