// How durations and jitters are spelled, in attributes and in settings alike. `cache-runtime` gets
// this file through `spelling!`, since a macro crate can export nothing but macros.

use std::time::Duration;

#[derive(Debug, PartialEq)]
pub enum Jitter {
    /// A numerator and a denominator.
    Fraction(f64, f64),
    Upto(Duration),
}

pub fn is_never(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case("never")
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.parse::<f64>().is_ok_and(|number| number.is_finite() && number > 0.0) {
        return Err(format!(
            "\"{text}\" has no unit: write \"{text}s\" for seconds or \"{text}m\" for minutes"
        ));
    }
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!(
            "\"{text}\" could be minutes or months: write \"{}\" for minutes, or count days, as in \"30d\"",
            text.to_lowercase()
        ));
    }
    let lowered = text.to_lowercase();
    let is_too_long = |duration: &Duration| duration.as_secs() > 10 * 365 * 24 * 60 * 60;
    // `humantime` panics on some sums at the limit of `Duration`, so each term is tried alone first.
    let too_long = lowered
        .as_bytes()
        .chunk_by(|left, right| !left.is_ascii_alphabetic() || right.is_ascii_alphabetic())
        .filter_map(|term| humantime::parse_duration(str::from_utf8(term).ok()?).ok())
        .find(is_too_long);
    let duration = too_long.map_or_else(|| humantime::parse_duration(&lowered), Ok).map_err(|_| {
        format!("\"{text}\" is not a duration: write a number and a unit (ms, s, m, h or d), as in \"30m\" or \"1h 30m\"")
    })?;
    if !duration.is_zero() && duration.as_millis() == 0 {
        return Err(format!("\"{text}\" is too short: the least is \"1ms\""));
    }
    if is_too_long(&duration) {
        return Err(format!("\"{text}\" is over ten years: for no end, write \"never\""));
    }
    Ok(duration)
}

pub fn jitter(text: &str) -> Result<Jitter, String> {
    let text = text.trim();
    let number = |text: &str| text.trim().parse::<f64>().ok().filter(|number| number.is_finite());
    let fraction = match (text.split_once('/'), text.strip_suffix('%')) {
        (Some((part, whole)), _) => number(part).zip(number(whole)),
        (None, Some(percent)) => number(percent).zip(Some(100.0)),
        (None, None) if number(text).is_some_and(|number| number != 0.0) => None,
        (None, None) => return duration(text).map(Jitter::Upto),
    };
    match fraction {
        Some((part, whole)) if (0.0..=1.0).contains(&(part / whole)) => {
            Ok(Jitter::Fraction(part.abs(), whole.abs()))
        }
        _ => Err(format!(
            "\"{text}\" is not a jitter: write a share of `ttl` from none to all of it, as in \"1/3\" or \"20%\", or a duration, as in \"5m\""
        )),
    }
}
