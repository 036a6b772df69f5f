//! Namespaces that cannot be printed, compared or walked.
//!
//! A namespace is the one value that can come to hold itself, and minijinja follows such a loop
//! until the stack overflows, which ends the process. It has no hook that could fail on the way, so
//! each namespace gets an entry that unwinds when it is looked at. Templates only read and set a
//! namespace's attributes, and so never touch that entry.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr, ValueOrKwargs};
use minijinja::{Environment, Value};

use super::{JinjaResult, fault};

/// It sorts first, and no `set` tag can name it.
const TRIPWIRE_KEY: &str = "";

#[derive(Debug)]
struct Tripwire;

impl Object for Tripwire {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        // Unlike a panic, this prints nothing.
        panic::resume_unwind(Box::new(Self))
    }
}

/// Templates of this environment must be rendered through [`render_guarded`].
pub fn guard_namespaces(environment: &mut Environment) {
    environment.add_function("namespace", |initial: Option<ValueOrKwargs>| {
        let mut entries = Vec::new();
        if let Some(initial) = initial {
            let pairs = initial.as_object().and_then(|map| map.try_iter_pairs());
            entries.extend(pairs.ok_or_else(|| fault("namespace() takes named values"))?);
        }
        entries.push((TRIPWIRE_KEY.into(), Value::from_object(Tripwire)));
        minijinja::functions::namespace(Some(Value::from_pairs(entries).into()))
    });
}

pub fn render_guarded(template: &minijinja::Template, variables: Value) -> JinjaResult<String> {
    panic::catch_unwind(AssertUnwindSafe(|| template.render(variables))).unwrap_or_else(|cause| {
        if !cause.is::<Tripwire>() {
            panic::resume_unwind(cause);
        }
        Err(fault(
            "a namespace is printed or compared whole; only its attributes can be",
        ))
    })
}
