//! The formats that JSON Schema defines. Each language holds only valid strings; a few leave out
//! rare valid ones, such as leap seconds and quoted local parts.

use derivre::RegexAst as Ast;

use crate::constraint::language::{not, sized};

const YEAR: &str = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])";
const LEAP_YEAR: &str =
    "(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)";
const DAY: &str = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)\
    |(?:0[13578]|1[02])-31)";
const CLOCK: &str = "(?:[01][0-9]|2[0-3]):[0-5][0-9]";
const OCTET: &str = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
const POINTER: &str = "(?:/(?:[^/~]|~[01])*)*";

pub const NAMES: [&str; 19] = [
    "date",
    "time",
    "date-time",
    "duration",
    "email",
    "idn-email",
    "hostname",
    "idn-hostname",
    "ipv4",
    "ipv6",
    "uuid",
    "uri",
    "uri-reference",
    "iri",
    "iri-reference",
    "uri-template",
    "json-pointer",
    "relative-json-pointer",
    "regex",
];

pub fn is_temporal(name: &str) -> bool {
    matches!(name, "date" | "time" | "date-time" | "duration")
}

pub fn language(name: &str) -> Option<Ast> {
    let date = || format!("(?:{YEAR}-{DAY}|{LEAP_YEAR}-02-29)");
    let time = || format!(r"{CLOCK}:[0-5][0-9](?:\.[0-9]{{1,9}})?(?:[Zz]|[+-]{CLOCK})");
    Some(Ast::Regex(match name {
        "date" => date(),
        "time" => time(),
        "date-time" => format!("{}[Tt]{}", date(), time()),
        "duration" => duration(),
        "email" | "idn-email" => return Some(email()),
        "hostname" | "idn-hostname" => return Some(hostname()),
        "ipv4" => ipv4(),
        "ipv6" => ipv6(),
        "uuid" => "[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}".to_owned(),
        "uri" => uri("", false),
        "uri-reference" => uri("", true),
        "iri" => uri(r"\xA0-\x{D7FF}", false),
        "iri-reference" => uri(r"\xA0-\x{D7FF}", true),
        "uri-template" => {
            let variable = r"[A-Za-z0-9_]+(?:\.[A-Za-z0-9_]+)*(?::[1-9][0-9]{0,3}|\*)?";
            let expression = format!(r"\{{[+#./;?&]?{variable}(?:,{variable})*\}}");
            format!(r"(?:[!#$&(-;=?-\[\]_a-z~]|%[0-9A-Fa-f]{{2}}|{expression})*")
        }
        "json-pointer" => POINTER.to_owned(),
        "relative-json-pointer" => format!("(?:0|[1-9][0-9]*)(?:#|{POINTER})"),
        "regex" => regex(),
        _ => return None,
    }))
}

fn duration() -> String {
    let run = |[large, middle, small]: [char; 3]| {
        let count = "[0-9]{1,9}";
        let from_middle = format!("{count}{middle}(?:{count}{small})?");
        format!("(?:{count}{large}(?:{from_middle})?|{from_middle}|{count}{small})")
    };
    let (date, time) = (run(['Y', 'M', 'D']), run(['H', 'M', 'S']));
    format!("P(?:{date}(?:T{time})?|T{time}|[0-9]{{1,9}}W)")
}

/// At most seven labels, short enough to stay within 253 characters. `--` in third and fourth
/// place marks Punycode, which would have to decode, so it is left out.
fn hostname() -> Ast {
    let label = |longest| {
        Ast::And(vec![
            Ast::Regex(format!("[A-Za-z0-9-]{{1,{longest}}}")),
            not(Ast::Regex("-.*|.*-|..--.*".to_owned())),
        ])
    };
    let next = Ast::Concat(vec![Ast::Literal(".".to_owned()), label(30)]);
    Ast::Concat(vec![label(63), Ast::Repeat(Box::new(next), 0, 6)])
}

fn email() -> Ast {
    let word = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+";
    let local = Ast::And(vec![
        Ast::Regex(format!(r"{word}(?:\.{word})*")),
        sized(1, 64),
    ]);
    Ast::Concat(vec![local, Ast::Literal("@".to_owned()), hostname()])
}

fn ipv4() -> String {
    format!(r"{OCTET}(?:\.{OCTET}){{3}}")
}

fn ipv6() -> String {
    let group = "[0-9A-Fa-f]{1,4}";
    let groups = |min: usize, max: usize| format!("{group}(?::{group}){{{},{}}}", min - 1, max - 1);
    let mut forms = vec![groups(8, 8), format!("::(?:[Ff]{{4}}:)?{}", ipv4())];
    for before in 0..=7 {
        let left = (before > 0).then(|| groups(before, before));
        let right = (before < 7).then(|| format!("(?:{})?", groups(1, 7 - before)));
        forms.push([left, right].map(Option::unwrap_or_default).join("::"));
    }
    format!("(?:{})", forms.join("|"))
}

fn uri(letters: &str, or_relative: bool) -> String {
    let one_of =
        |more: &str| format!(r"(?:[A-Za-z0-9._~!$&'()*+,;={letters}{more}-]|%[0-9A-Fa-f]{{2}})");
    let (name, user, segment) = (one_of(""), one_of(":"), one_of(":@"));
    let segments = format!("(?:/{}*)?", one_of(":@/"));
    let host = format!(
        r"//(?:{user}*@)?(?:\[{}\]|{name}*)(?::[0-9]{{0,5}})?",
        ipv6()
    );
    let path = |first: &str| {
        format!("(?:{host}{segments}|/(?:{segment}+{segments})?|{first}+{segments})?")
    };
    let mut start = format!("[A-Za-z][A-Za-z0-9+.-]*:{}", path(&segment));
    if or_relative {
        start = format!("{start}|{}", path(&one_of("@")));
    }
    let query = one_of(":@/?");
    format!(r"(?:{start})(?:\?{query}*)?(?:#{query}*)?")
}

/// Regexes of classes, common escapes and groups two deep.
fn regex() -> String {
    let escape = r"\\[dDwWsSnt\\.*+?()\[\]{}|^$/]";
    let class = format!(r"\[\^?(?:[A-Za-z0-9_.,:;@#%/+* ]|a-[fz]|A-[FZ]|[01]-9|{escape})+-?\]");
    let repeat = r"(?:[*+?]\??|\{(?:[0-9]{1,2},?|[01],[1-9][0-9]?|[2-9],[1-9][0-9])\})?";
    let atom = format!(r"[^\\*+?()\[\]{{}}|^$\x00-\x1F]|{escape}|{class}");
    (0..2).fold(format!("(?:(?:{atom}){repeat}|[|^$])*"), |inner, _| {
        format!(r"(?:(?:{atom}|\((?:\?:)?{inner}\)){repeat}|[|^$])*")
    })
}
