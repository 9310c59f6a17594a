//! A bar for each goal that is a ratio. It has its own background, to suit light and dark pages.

use super::goals::{Outcome, Target};

const WIDTH: f64 = 820.0;
const TOP: f64 = 70.0;
const PITCH: f64 = 28.0;
/// Where the bars start, and how long one of `LONGEST` times or more is.
const LEFT: f64 = 310.0;
const SPAN: f64 = 380.0;
const LONGEST: f64 = 10.0;

const INK: &str = "#1f2328";
const MET: &str = "#0969da";
const SHORT: &str = "#bc4c00";

fn length(ratio: f64) -> f64 {
    ratio.min(LONGEST) / LONGEST * SPAN
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y}" text-anchor="{anchor}" fill="{INK}">{words}</text>"#)
}

fn rectangle([x, y, width, height]: [f64; 4], fill: &str) -> String {
    format!(r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="{height}" fill="{fill}"/>"#)
}

pub fn draw(outcomes: &[Outcome]) -> String {
    let (mut shapes, mut y) = (Vec::new(), TOP);
    for outcome in outcomes {
        let (Target::Times(goal), Some(&(worst, _))) = (outcome.target, outcome.rows.first())
        else {
            continue;
        };
        let (fill, note) = if outcome.is_met() { (MET, "goal") } else { (SHORT, "short of") };
        let end = LEFT + length(worst.max(goal));
        shapes.extend([
            text(LEFT - 10.0, y + 13.0, "end", &outcome.name),
            rectangle([LEFT, y, length(worst), 18.0], fill),
            rectangle([LEFT + length(goal) - 1.0, y - 3.0, 2.0, 24.0], INK),
            text(end + 8.0, y + 13.0, "start", &format!("{worst}x, {note} {goal}x")),
        ]);
        y += PITCH;
    }
    let (height, title) = (y + 12.0, "How many times as good as the peer: longer is better");
    let key =
        format!("Each bar is its group's worst row, cut at {LONGEST}x. The mark is the goal.");
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" role="img">
<title>{title}</title>
{}
<g font-size="16" font-weight="bold">{}</g>
{}
{}
</svg>
"#,
        rectangle([0.0, 0.0, WIDTH, height], "#f6f8fa"),
        text(20.0, 28.0, "start", title),
        text(20.0, 49.0, "start", &key),
        shapes.join("\n"),
    )
}
