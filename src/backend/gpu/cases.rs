//! Tiny programs of one operation each, and the steps on which a device must match the CPU.

use std::cell::Cell;
use std::sync::Arc;

use crate::backend::f32_matrix;
use crate::backend::program::*;
use crate::weights::{BlockFormat, FloatType, Format, Weight, random};

pub const VOCABULARY: usize = 211;
const F16: Format = Format::Float(FloatType::F16);
const BF16: Format = Format::Float(FloatType::Bf16);
const Q4K: Format = Format::Block(BlockFormat::Q4K);
const Q6K: Format = Format::Block(BlockFormat::Q6K);
const Q8: Format = Format::Block(BlockFormat::Q8_0);

pub struct Case {
    pub name: String,
    pub program: Program,
    /// The same with F32 weights, so that the CPU does not round activations to 8 bits.
    pub twin: Program,
}

fn case(name: impl ToString, build: impl Fn(&Maker) -> Program) -> Case {
    let [program, twin] = [false, true].map(|widens| {
        build(&Maker {
            widens,
            seed: Cell::new(0),
        })
    });
    Case {
        name: name.to_string(),
        program,
        twin,
    }
}

struct Maker {
    widens: bool,
    seed: Cell<u64>,
}

impl Maker {
    fn weight(&self, format: Format, shape: [usize; 2]) -> Weight {
        let weight = random::weight(format, shape, self.seed.replace(self.seed.get() + 1));
        if !self.widens {
            return weight;
        }
        f32_matrix(&weight.to_f32(), shape)
    }

    fn values(&self, length: usize, centre: f32, deviation: f32) -> Arc<[f32]> {
        let noise = self.weight(F16, [length, 1]).to_f32();
        noise
            .iter()
            .map(|value| centre + deviation * value)
            .collect()
    }

    fn norm(&self, length: usize) -> Norm {
        Norm {
            weight: self.values(length, 1.0, 0.3),
            bias: None,
            epsilon: 1e-6,
        }
    }

    fn linear(&self, format: Format, [input, output]: [Buffer; 2], shape: [usize; 2]) -> Linear {
        Linear {
            input,
            norm: None,
            weights: vec![self.weight(format, shape)],
            bias: None,
            output,
            accumulate: false,
        }
    }

    fn normed(&self, format: Format, buffers: [Buffer; 2], shape: [usize; 2]) -> Linear {
        Linear {
            norm: Some(self.norm(shape[1])),
            ..self.linear(format, buffers, shape)
        }
    }

    fn program(&self, format: Format, widths: &[usize], ops: Vec<Op>) -> Program {
        Program {
            features: Vec::new(),
            widths: widths.to_vec(),
            residual: 0,
            embedding: self.weight(format, [VOCABULARY.next_multiple_of(8), widths[0]]),
            embedding_scale: 8.0,
            layers: vec![ops],
            head_norm: self.norm(widths[0]),
            head: self.weight(F16, [VOCABULARY, widths[0]]),
            head_bias: None,
            logit_cap: None,
        }
    }

    fn feed_forward(
        &self,
        [gate, up, down]: [Format; 3],
        [width, hidden]: [usize; 2],
        activation: Activation,
        gain: f32,
    ) -> Program {
        let glu = Glu {
            input: 0,
            norm: Some(Norm {
                weight: self.values(width, gain, 0.3 * gain),
                bias: None,
                epsilon: 1e-6,
            }),
            gate: Some(self.weight(gate, [hidden, width])),
            up: self.weight(up, [hidden, width]),
            bias: None,
            activation,
            output: 1,
        };
        let down = Linear {
            accumulate: true,
            ..self.linear(down, [1, 0], [width, hidden])
        };
        let embedding = if matches!(gate, Format::Awq { .. } | Format::Gptq { .. }) {
            F16
        } else {
            gate
        };
        self.program(
            embedding,
            &[width, hidden],
            vec![Op::Glu(glu), Op::Linear(down)],
        )
    }

    /// Puts an operation from buffer 1 to buffer 2 between two projections.
    fn around(&self, op: Op, [inputs, outputs]: [usize; 2], narrows: bool) -> Program {
        let mut ops = vec![Op::Linear(self.normed(F16, [0, 1], [inputs, 96])), op];
        ops.extend(narrows.then(|| Op::Narrow(vec![0, 2])));
        ops.push(Op::Linear(self.linear(F16, [2, 0], [96, outputs])));
        self.program(F16, &[96, inputs, outputs], ops)
    }
}

pub fn formats() -> Vec<Case> {
    let build = |format| {
        case(format, |make| {
            make.feed_forward([format; 3], [256, 512], Activation::Silu, 1.0)
        })
    };
    Format::all().into_iter().map(build).collect()
}

pub fn products() -> Vec<Case> {
    vec![
        case("odd widths", |make| {
            make.feed_forward([Q8, BF16, Q8], [32, 160], Activation::GeluTanh, 1.0)
        }),
        case("mixed gate", |make| {
            make.feed_forward([Q4K, Q6K, Q6K], [768, 256], Activation::Silu, 1.0)
        }),
        case("activations past f16", |make| {
            make.feed_forward([F16; 3], [96, 96], Activation::Silu, 1e5)
        }),
        case("wide", |make| {
            make.feed_forward([BF16, BF16, Q4K], [128, 12288], Activation::Silu, 1.0)
        }),
        case("stack with bias", |make| {
            let parts = [(Q4K, 21), (Q4K, 40), (Q6K, 3), (BF16, 130), (Q8, 30)];
            let stack = Linear {
                weights: parts
                    .map(|(format, rows)| make.weight(format, [rows, 256]))
                    .into(),
                bias: Some(make.values(224, 0.0, 1.0)),
                ..make.normed(F16, [0, 1], [224, 256])
            };
            let back = make.linear(Q8, [1, 2], [256, 224]);
            let add = AddNormed {
                input: 2,
                norm: make.norm(256),
                output: 0,
            };
            make.program(
                Q6K,
                &[256, 224, 256],
                vec![Op::Linear(stack), Op::Linear(back), Op::AddNormed(add)],
            )
        }),
    ]
}

/// Projections of one input have one column order, as GPTQ's writers give them.
pub fn act_order() -> Vec<Case> {
    const SORTED: Format = Format::Gptq {
        bits: 4,
        group: 32,
        act_order: true,
    };
    let expert = |make: &Maker| {
        let both = make.weight(SORTED, [192, 256]);
        Expert {
            gate: both.rows(0..96).unwrap(),
            up: both.rows(96..192).unwrap(),
            down: make.weight(SORTED, [256, 96]),
        }
    };
    vec![
        case("act-order stack", |make| {
            let Expert { gate, up, .. } = expert(make);
            let stack = Linear {
                weights: vec![gate, up, make.weight(SORTED, [32, 256])],
                ..make.normed(F16, [0, 1], [224, 256])
            };
            let back = make.linear(SORTED, [1, 0], [256, 224]);
            let ops = vec![Op::Linear(stack), Op::Linear(back)];
            let mut program = make.program(SORTED, &[256, 224], ops);
            program.head = program.embedding.clone();
            program
        }),
        case("act-order experts", |make| {
            let op = Experts {
                input: 0,
                norm: make.norm(256),
                router: make.weight(Format::Float(FloatType::F32), [4, 256]),
                experts: (0..4).map(|_| expert(make)).collect(),
                chosen: 2,
                renormalize: true,
                shared: None,
                output: 0,
            };
            make.program(F16, &[256], vec![Op::Experts(op)])
        }),
    ]
}

pub fn attention() -> Vec<Case> {
    let shapes = [
        // Heads, key-value heads, size, rotated pairs, window, and whether it is gated, normed, interleaved.
        (8, 2, 128, 64, None, [false, true, false]),
        (9, 3, 64, 32, None, [false, false, true]),
        (4, 1, 256, 32, None, [true, true, false]),
        (2, 2, 96, 24, Some(100), [false, false, false]),
        (14, 2, 16, 2, Some(7), [true, true, true]),
        (40, 1, 48, 24, None, [false, true, false]),
        (2, 1, 160, 80, Some(40), [false, true, false]),
    ];
    let build = |(heads, kv_heads, head_size, pairs, window, flags): (usize, _, _, _, _, _)| {
        let [gated, normed, interleaved]: [bool; 3] = flags;
        case(format!("{heads} heads of {head_size}"), |make| {
            let frequencies: Vec<f32> = (0..pairs)
                .map(|pair| 1e4f32.powf(-(pair as f32) / pairs as f32))
                .collect();
            let op = Attention {
                input: 1,
                heads,
                kv_heads,
                head_size,
                query_norm: normed.then(|| make.norm(head_size)),
                key_norm: normed.then(|| make.norm(head_size)),
                norms_across_heads: false,
                rope: Arc::new(Rope {
                    long: Some(LongRope {
                        past: 0,
                        frequencies: frequencies.iter().map(|short| short / 3.0).collect(),
                    }),
                    frequencies,
                    interleaved,
                    magnitude: 1.1,
                }),
                scale: (head_size as f32).sqrt().recip(),
                cap: None,
                window,
                gated,
                output: 2,
            };
            let inputs = ((heads << usize::from(gated)) + 2 * kv_heads) * head_size;
            make.around(Op::Attention(op), [inputs, heads * head_size], normed)
        })
    };
    shapes.map(build).into()
}

pub fn delta_nets() -> Vec<Case> {
    let shapes = [
        (2, 4, 128, 128, 4, true),
        (3, 6, 16, 48, 2, false),
        (1, 1, 208, 256, 5, false),
    ];
    let build = |(key_heads, value_heads, key_size, value_size, taps, tiled_heads)| {
        case(format!("delta net of {key_size} by {value_size}"), |make| {
            let values = value_heads * value_size;
            let channels = 2 * key_heads * key_size + values;
            let op = DeltaNet {
                input: 1,
                key_heads,
                value_heads,
                key_size,
                value_size,
                tiled_heads,
                convolution: make.values(channels * taps, 0.0, 0.5),
                taps,
                decay: make.values(value_heads, -0.1, 0.05),
                decay_bias: make.values(value_heads, 0.0, 0.5),
                norm: make.norm(value_size),
                output: 2,
            };
            let inputs = channels + values + 2 * value_heads;
            make.around(Op::DeltaNet(op), [inputs, values], tiled_heads)
        })
    };
    shapes.map(build).into()
}

pub fn experts() -> Vec<Case> {
    let shapes = [
        (BF16, 4, 2, 96, true),
        (Q4K, 40, 3, 256, false),
        (Q8, 7, 1, 32, true),
    ];
    let build = |(format, count, chosen, hidden, shared): (_, usize, _, _, bool)| {
        case(format!("{chosen} of {count} experts"), |make| {
            let expert = |hidden| Expert {
                gate: make.weight(format, [hidden, 256]),
                up: make.weight(format, [hidden, 256]),
                down: make.weight(format, [256, hidden]),
            };
            let op = Experts {
                input: 0,
                norm: make.norm(256),
                router: make.weight(Format::Float(FloatType::F32), [count, 256]),
                experts: (0..count).map(|_| expert(hidden)).collect(),
                chosen,
                renormalize: chosen > 1,
                shared: shared.then(|| SharedExpert {
                    expert: expert(2 * hidden),
                    gate: make.values(256, 0.0, 0.06),
                }),
                output: 0,
            };
            make.program(F16, &[256], vec![Op::Experts(op)])
        })
    };
    shapes.map(build).into()
}
