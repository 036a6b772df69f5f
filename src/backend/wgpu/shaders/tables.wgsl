// Reads the step's tables, as tables.rs lays them out. They are always the first binding.

@group(0) @binding(0) var<storage> tables: array<u32>;

struct Token { page: u32, id: u32, position: u32, span: u32, first_partial: u32, partials: u32 }
struct Span { state: u32, first_token: u32, tokens: u32, start: u32 }
struct Stretch {
    first_token: u32, tokens: u32, lowest_position: u32, first_page: u32,
    key_begin: u32, key_end: u32, partial: u32,
}

fn token_at(index: u32) -> Token {
    let at = tables[0] + index * 8;
    return Token(tables[at], tables[at + 2], tables[at + 3], tables[at + 4], tables[at + 5], tables[at + 6]);
}

fn span_at(index: u32) -> Span {
    let at = tables[1] + index * 6;
    return Span(tables[at], tables[at + 2], tables[at + 3], tables[at + 4]);
}

fn stretch_at(index: u32) -> Stretch {
    let at = tables[2] + index * 8;
    return Stretch(tables[at], tables[at + 1], tables[at + 2], tables[at + 3], tables[at + 4], tables[at + 5], tables[at + 6]);
}

fn page_at(index: u32) -> u32 { return tables[tables[3] + index * 2]; }

fn read_at(index: u32) -> u32 { return tables[tables[4] + index]; }

// The cosine and sine for one pair of one token.
fn turn_at(rope: u32, index: u32) -> vec2f {
    let at = tables[5 + rope] + index * 2;
    return bitcast<vec2f>(vec2(tables[at], tables[at + 1]));
}
