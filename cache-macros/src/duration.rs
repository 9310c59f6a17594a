//! Quoted durations and jitters, checked at compile time.

use crate::spelling::{Jitter, duration, is_never, jitter};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use std::time::Duration;
use syn::{Ident, Lit};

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
    parsed.map_err(|problem| {
        let hint = if problem.contains("is not a duration") {
            "; a computed duration takes no quotes"
        } else {
            ""
        };
        syn::Error::new(literal.span(), problem + hint)
    })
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

#[cfg(test)]
mod tests {
    use super::*;
    use cache_fuzz::{Inputs, within};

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
            "18446744073709551615s 1000ms",
            "500ms 18446744073709551615.5s",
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

    #[test]
    fn any_durations_keep_their_value_in_code_and_in_text() {
        let examples =
            ["1h 30m", "1.5s", "500ms 500ms", "18446744073709551615s", "3650d", "1/3", "12.5%"];
        let words = [" ", "0", "9", ".", "-", "/", "%", "e308", "M", "us", "µs", "y", " 1000ms"];
        let examples = examples.map(str::as_bytes);
        Inputs { examples: &examples, words: &words, rounds: 10_000 }.check(|input| {
            let Ok(text) = str::from_utf8(input) else { return };
            let limit = 512 + 16 * text.len();
            if let Ok(span) = within(limit, || duration(text)) {
                assert!(span.is_zero() || (1..3651 * 86_400_000).contains(&span.as_millis()));
                assert_eq!(duration(&format!("{}ns", span.as_nanos())), Ok(span));
                assert_eq!(jitter(text), Ok(Jitter::Upto(span)));
                assert_eq!(millis_in(spell(span)), span.as_millis());
            }
            if let Ok(Jitter::Fraction(part, whole)) = within(limit, || jitter(text)) {
                assert!(part.is_sign_positive() && (0.0..=1.0).contains(&(part / whole)));
                assert_eq!(jitter(&format!("{part}/{whole}")), Ok(Jitter::Fraction(part, whole)));
            }
        });
    }

    fn millis_in(code: TokenStream) -> u128 {
        let call: syn::ExprCall = syn::parse2(code).unwrap();
        let count: u128 = call.args.to_token_stream().to_string().parse().unwrap();
        let is_seconds = call.func.to_token_stream().to_string().ends_with("from_secs");
        if is_seconds { count * 1000 } else { count }
    }
}
