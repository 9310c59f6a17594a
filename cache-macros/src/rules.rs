//! Checks one attribute's options against each other.

use crate::expression::mention;
use crate::list::per_element;
use crate::operation::Operation;
use crate::options::{Kind, Options};
use syn::{Error, Result};

impl Operation {
    pub fn check_target(&self, options: &Options) -> Result<()> {
        if self.keys.is_some() {
            for (option, closure) in [("key", &self.key), ("guard", &self.guard)] {
                closure.as_ref().map(|closure| per_element(option, closure)).transpose()?;
            }
        }
        let targets =
            [self.key.is_some() || self.keys.is_some(), self.tags.is_some(), self.all_entries];
        let problem = match (self.kind, targets.into_iter().filter(|named| *named).count()) {
            (Kind::Put, _) if self.key.is_none() => {
                "a put needs the key that its readers use, as in `key = \"product.id\"`"
            }
            (Kind::Batch, _) if self.keys.is_none() => {
                "name the argument that lists the keys, as in `keys = \"ids\"`"
            }
            (Kind::Evict, 0) => {
                "say what to evict: the key that its readers use, as in `key = \"id\"`, or `keys`, `tags` or `all_entries`"
            }
            (Kind::Evict, 2..) if self.all_entries => {
                "`all_entries` evicts every key: remove it or the other target"
            }
            (Kind::Evict, 2..) => {
                "an eviction has one target: for keys and tags, stack two `#[cache_evict]`s"
            }
            _ => return Ok(()),
        };
        Err(Error::new(options.span("all_entries").unwrap_or(self.span), problem))
    }

    pub fn check_uses_of_result(&self, options: &Options) -> Result<()> {
        if matches!(self.kind, Kind::Batch | Kind::Limit)
            && let Some(span) =
                self.expressions().find_map(|expression| mention(expression, "result"))
        {
            return Err(Error::new(
                span,
                format!(
                    "`#[{}]` evaluates its options before there is a `result`",
                    self.kind.name()
                ),
            ));
        }
        let is_read = self.kind == Kind::Read;
        let unknown = "with `on_error` there may be no `result`: build the key from the arguments";
        let is_early = options.flag("before_invocation")?.is_some();
        let early = "`before_invocation` evicts before there is a `result`: remove one of the two";
        let rules = [
            (
                &self.key,
                is_read,
                "a reader's key is needed before there is a `result`: build it from the arguments",
            ),
            (
                &self.condition,
                is_read,
                "`condition` is checked before there is a `result`: to decide by the result, use `unless`",
            ),
            (
                &self.guard,
                true,
                "`guard` is checked before there is a `result`: to decide by the result, use `unless`",
            ),
            (
                &self.fallback,
                true,
                "`fallback` stands in for the body, so there is no `result`: build it from the arguments",
            ),
            (&self.manager, true, "the manager is needed before there is a `result`"),
            (
                &self.tags,
                self.kind != Kind::Evict,
                "an entry's tags are needed before there is a `result`: build them from the arguments",
            ),
            (&self.key, is_early, early),
            (&self.keys, is_early, early),
            (&self.tags, is_early, early),
            (&self.keys, self.on_error, unknown),
            (&self.tags, self.on_error, unknown),
            (&self.condition, is_early, early),
            (&self.key, self.on_error, unknown),
        ];
        for (expression, applies, problem) in rules {
            if let Some(span) = mention(expression, "result").filter(|_| applies) {
                return Err(Error::new(span, problem));
            }
        }
        Ok(())
    }
}
