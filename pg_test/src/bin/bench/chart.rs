//! Draws the ratios of the numbered rows as bars, on a logarithmic scale.

use std::fmt::Write;

pub struct Bar {
    pub label: String,
    pub ratio: f64,
    pub goal: f64,
}

const LEFT: f64 = 470.0;
const STEP: usize = 22;

/// From a tenth to a thousand.
fn x(ratio: f64) -> f64 {
    LEFT + 100.0 * (ratio.log10().clamp(-1.0, 3.0) + 1.0)
}

pub fn svg(bars: &[Bar]) -> Result<String, std::fmt::Error> {
    let (mut svg, bottom) = (String::new(), STEP * (bars.len() + 2));
    let size = format!(r#"width="930" height="{}""#, bottom + STEP);
    writeln!(svg, r#"<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">"#)?;
    writeln!(svg, r#"<rect {size} fill="white"/>"#)?;
    writeln!(svg, r#"<text x="{LEFT}" y="20">Times faster than the baseline. The black mark is the goal.</text>"#)?;
    for ratio in [0.1, 1.0, 10.0, 100.0, 1000.0] {
        let (x, below) = (x(ratio), bottom + 14);
        writeln!(svg, r#"<path d="M{x} 32V{bottom}" stroke="lightgray"/>"#)?;
        writeln!(svg, r#"<text x="{x}" y="{below}" text-anchor="middle">{ratio}</text>"#)?;
    }
    for (Bar { label, ratio, goal }, top) in bars.iter().zip((2 * STEP - 6..).step_by(STEP)) {
        let (colour, line) = (if ratio >= goal { "steelblue" } else { "darkorange" }, top + 12);
        let (width, mark, after) = (x(*ratio) - LEFT, x(*goal), x(ratio.max(*goal)) + 6.0);
        writeln!(svg, r#"<text x="{}" y="{line}" text-anchor="end">{label}</text>"#, LEFT - 8.0)?;
        writeln!(svg, r#"<rect x="{LEFT}" y="{top}" width="{width:.0}" height="16" fill="{colour}"/>"#)?;
        writeln!(svg, r#"<path d="M{mark:.0} {top}v16" stroke="black" stroke-width="2"/>"#)?;
        writeln!(svg, r#"<text x="{after:.0}" y="{line}">{ratio:.1}</text>"#)?;
    }
    Ok(svg + "</svg>\n")
}
