//! Errors of setting a manager up. Cached calls have none of their own.

use std::fmt;

/// Why [`build`](crate::CacheManagerBuilder::build) refused. It never shows a credential.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum BuildError {
    /// A setting that cannot work, with its fix.
    Setting(String),
    /// Attributes that contradict each other, each with its fix.
    Attributes(Vec<String>),
    /// The store was reached, and refused the credentials or a command that is needed.
    Refused(String),
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Setting(mistake) => f.write_str(mistake),
            Self::Attributes(mistakes) => f.write_str(&mistakes.join("\n")),
            Self::Refused(reason) => write!(f, "the cache's store refused us: {reason}"),
        }
    }
}

/// Shows the message, since `?` in `main` and `unwrap` print this form.
impl fmt::Debug for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for BuildError {}

/// Why [`install`](crate::CacheManager::install) failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstallError {
    /// Another manager was installed first.
    AlreadyInstalled,
    /// A cached function has already run on the in-process default, whose entries would be lost to evictions.
    DefaultInUse,
}

impl fmt::Display for InstallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AlreadyInstalled => "a cache manager is already installed: install one at start-up, and use `manager.scope(..)` for others",
            Self::DefaultInUse => "a cached function has already used the default manager: call `install()` before the first cached call",
        })
    }
}

impl std::error::Error for InstallError {}
