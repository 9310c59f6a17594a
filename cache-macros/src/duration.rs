//! Quoted durations and jitters, checked at compile time.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use std::time::Duration;
use syn::{Ident, Lit};

#[derive(Debug, PartialEq)]
enum Jitter {
    /// A numerator and a denominator.
    Fraction(f64, f64),
    Upto(Duration),
}

/// The call on a `CacheConfig` or a `Write` that applies a literal option.
pub fn call(method: &Ident, literal: &Lit) -> syn::Result<TokenStream> {
    parse_quoted(&method.to_string(), literal, |text| literal_duration(method, text))
}

/// A rate limit's `per`.
pub fn window(literal: &Lit) -> syn::Result<TokenStream> {
    parse_quoted("per", literal, |text| match duration(text)? {
        Duration::ZERO => {
            Err("a window of zero would limit nothing: write at least \"1ms\"".into())
        }
        window => Ok(spell(window)),
    })
}

fn parse_quoted(
    option: &str,
    literal: &Lit,
    parse: impl FnOnce(&str) -> Result<TokenStream, String>,
) -> syn::Result<TokenStream> {
    let parsed = match literal {
        Lit::Str(text) => parse(&text.value()),
        other => {
            let typed = other.to_token_stream().to_string();
            let number = typed.trim_end_matches(char::is_alphabetic);
            let example = match &typed[number.len()..] {
                "" if option == "jitter" => "20%".into(),
                "" => format!("{number}s"),
                _ => typed.clone(),
            };
            Err(format!("`{option}` is quoted and has a unit, as in `{option} = \"{example}\"`"))
        }
    };
    parsed.map_err(|problem| syn::Error::new(literal.span(), problem))
}

fn literal_duration(method: &Ident, text: &str) -> Result<TokenStream, String> {
    let name = method.to_string();
    let value = match name.as_str() {
        "ttl" if is_never(text) => return Ok(quote!(.never_expire())),
        "stale_ttl" if is_never(text) => return Ok(quote!(.stale_forever())),
        "null_ttl" if is_never(text) => {
            return Err("absent entries must end, or made-up ids would fill the cache: write a duration, or \"0s\" to store none".into());
        }
        "jitter" => match jitter(text)? {
            Jitter::Fraction(part, whole) => {
                let [part, whole] = [part, whole].map(proc_macro2::Literal::f64_unsuffixed);
                quote!(__cache::Jitter::Fraction(#part / #whole))
            }
            Jitter::Upto(most) => {
                let most = spell(most);
                quote!(__cache::Jitter::Upto(#most))
            }
        },
        _ => match duration(text)? {
            Duration::ZERO if name == "ttl" => {
                return Err("a `ttl` of zero would store nothing: write at least \"1ms\", or \"never\" for no end".into());
            }
            duration => spell(duration),
        },
    };
    Ok(quote!(.#method(#value)))
}

fn spell(duration: Duration) -> TokenStream {
    let (unit, count) = match duration.subsec_millis() {
        0 => (quote!(from_secs), duration.as_secs()),
        _ => (quote!(from_millis), duration.as_millis() as u64),
    };
    let count = proc_macro2::Literal::u64_unsuffixed(count);
    quote!(__cache::Duration::#unit(#count))
}

fn is_never(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case("never")
}

fn duration(text: &str) -> Result<Duration, String> {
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
    let duration = humantime::parse_duration(&text.to_lowercase()).map_err(|_| {
        format!("\"{text}\" is not a duration: write a number and a unit (ms, s, m, h or d), as in \"30m\" or \"1h 30m\"; a computed duration takes no quotes")
    })?;
    if !duration.is_zero() && duration.as_millis() == 0 {
        return Err(format!("\"{text}\" is too short: the least is \"1ms\""));
    }
    if duration.as_secs() > 10 * 365 * 24 * 60 * 60 {
        return Err(format!("\"{text}\" is over ten years: for no end, write \"never\""));
    }
    Ok(duration)
}

fn jitter(text: &str) -> Result<Jitter, String> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_as_people_type_them_agree() {
        for text in
            ["90m", " 90 min ", "1h30m", "1H 30Min", "1.5h", "5400s", "90 minutes", "5400000MS"]
        {
            assert_eq!(duration(text), Ok(Duration::from_secs(5400)), "{text}");
        }
    }

    #[test]
    fn ambiguous_and_impossible_durations_are_refused() {
        for text in [
            "30",
            "1.5",
            "30M",
            "1h 30M",
            "30x",
            "",
            "-5s",
            "500us",
            "11years",
            "9999999999999999999999s",
        ] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn jitters_are_shares_or_durations() {
        assert_eq!(jitter(" 1 / 3 "), Ok(Jitter::Fraction(1.0, 3.0)));
        assert_eq!(jitter("12.5 %"), Ok(Jitter::Fraction(12.5, 100.0)));
        assert_eq!(jitter("5m"), Ok(Jitter::Upto(Duration::from_secs(300))));
        for text in ["1/0", "0/0", "3/2", "150%", "-1/3", "0.3", "30", "inf%", "a/b"] {
            assert!(jitter(text).is_err(), "{text}");
        }
    }
}
