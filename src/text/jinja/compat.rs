//! The tests and filters that minijinja answers otherwise than Jinja2.
//!
//! Where Jinja2 raises an error, as in a loop over none, minijinja's answer stands: no template
//! that works in transformers can depend on it.

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, State, Value, filters, tests};

pub fn follow_jinja2(environment: &mut Environment) {
    environment.add_test("iterable", |value: &Value| {
        !value.is_none() && tests::is_iterable(value)
    });
    // Whatever has a length and can be indexed. minijinja's slices and sums of lists are lazy.
    environment.add_test("sequence", |value: &Value| {
        use ValueKind::*;
        matches!(value.kind(), Undefined | String | Seq | Map | Iterable)
    });
    environment.add_test("callable", |value: &Value| {
        let is_macro = || {
            value
                .get_attr("caller")
                .is_ok_and(|it| it.kind() == ValueKind::Bool)
        };
        matches!(value.kind(), ValueKind::Undefined | ValueKind::Plain) || is_macro()
    });
    environment.add_test("filter", |state: &State, name: &Value| {
        (name.as_str()).is_some_and(|name| tests::is_filter(state, name))
    });
    environment.add_test("test", |state: &State, name: &Value| {
        (name.as_str()).is_some_and(|name| tests::is_test(state, name))
    });
    environment.add_filter(
        "format",
        |state: &mut State, pattern: &Value, arguments: Rest<ValueOrKwargs>| {
            let pattern = filters::string(state, pattern)?;
            filters::format(state, &pattern, arguments)
        },
    );
}

/// `map.get(key, default)` with an undefined default, which minijinja turns into none.
pub fn get_or_undefined(map: &Value, method: &str, arguments: &[Value]) -> Option<Value> {
    match (map.kind(), method, arguments) {
        (ValueKind::Map, "get", [key, default]) if default.is_undefined() => map.get_item(key).ok(),
        _ => None,
    }
}
