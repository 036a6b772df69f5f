//! The limits on a constraint's size, nesting and compile work.

use std::fmt::Display;
use std::sync::Once;

use crate::error::{Error, RefusalKind, Result};

/// Of a schema's JSON, a grammar, a regex, or all choices together.
pub const MAX_BYTES: usize = 4 << 20;
pub const MAX_NESTING: usize = 128;
pub const MAX_SUBSCHEMAS: usize = 50_000;
pub const MAX_ENUM_VALUES: usize = 200_000;
/// A count in a pattern or in GBNF.
pub const MAX_REPEAT: u32 = 1_000_000;
/// In one regex or pattern. Each `\p{L}` takes kilobytes.
pub const MAX_PROPERTIES: usize = 2_000;
pub const MAX_REWRITE_STEPS: usize = 2_000_000;
/// llguidance numbers its symbols in 16 bits.
pub const MAX_SYMBOLS: usize = 60_000;
/// The parser's work at a key grows with the keys that may come next.
pub const MAX_OPTIONAL_KEYS: usize = 2_000;
/// The symbols in all rules together.
pub const MAX_RULE_ITEMS: usize = 300_000;
/// A regular rule, with the rules that it refers to inlined.
pub const MAX_UNFOLDED_BYTES: usize = 1 << 20;
pub const MAX_LEXEMES: usize = 10_000;
/// In derivre's unit, about one for each node that it makes or visits.
pub const MAX_REGEX_WORK: u64 = 1_500_000;
/// Regex work for the mask of one token.
pub const MAX_TOKEN_WORK: u64 = 9_000_000;
pub const MAX_EMPTINESS_WORK: u64 = 4_000_000;

/// Chains of references are followed by recursion, here and in the libraries.
const STACK_BYTES: usize = 192 << 20;

pub const GAVE_UP: &str = "llguidance cannot compile the constraint. The one known cause is a Lark \
    terminal in which two alternatives spell the same text, as in `\"a\" \"bc\" | \"abc\"`; keep one";

pub fn past_limit(limit: impl Display, of: &str) -> Error {
    let reason = format!("the constraint is past the limit of {limit} {of}");
    RefusalKind::SchemaUnsupported.because(reason).into()
}

pub fn check_limit<T: PartialOrd + Display>(count: T, limit: T, of: &str) -> Result<()> {
    if count > limit {
        return Err(past_limit(limit, of));
    }
    Ok(())
}

pub fn does_not_compile(error: impl Display) -> Error {
    let reason = format!("the constraint does not compile: {error}");
    RefusalKind::SchemaUnsupported.because(reason).into()
}

pub fn too_large() -> Error {
    past_limit(MAX_BYTES >> 20, "MiB")
}

/// Runs `compile` on a stack that the limits cannot overflow. A library's panic is a refusal.
pub fn on_deep_stack<T: Send>(compile: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    const THREAD: &str = "compile";
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if cfg!(test) || std::thread::current().name() != Some(THREAD) {
                print(panic);
            }
        }));
    });
    std::thread::scope(|scope| {
        let failed = |reason: String| RefusalKind::SchemaUnsupported.because(reason).into();
        let thread = std::thread::Builder::new().name(THREAD.to_owned());
        match thread.stack_size(STACK_BYTES).spawn_scoped(scope, compile) {
            Ok(thread) => (thread.join()).unwrap_or_else(|_| Err(failed(GAVE_UP.to_owned()))),
            Err(error) => Err(failed(format!("cannot start compiling: {error}"))),
        }
    })
}
