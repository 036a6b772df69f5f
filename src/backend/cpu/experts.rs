//! Mixture of experts: a step's tokens are grouped by expert, and only chosen experts are read.

use super::Machine;
use super::disjoint::grown;
use super::linear::{Target, project, project_one};
use super::matrix::Matrix;
use super::packed::{Demand, Input};
use crate::backend::program::{Activation, Expert, Experts};

pub struct Mixture {
    router: Matrix,
    /// Gate, up and down of each expert.
    experts: Vec<[Matrix; 3]>,
    shared: Option<[Matrix; 3]>,
}

#[derive(Default)]
pub struct Scratch {
    scores: Vec<f32>,
    hidden: Vec<f32>,
    results: Vec<f32>,
}

/// The tokens that go to one expert, and the weight of its answer for each.
#[derive(Clone, Default)]
struct Route {
    rows: Vec<usize>,
    weights: Vec<f32>,
}

impl Mixture {
    pub fn new(op: &Experts) -> Self {
        let matrices = |expert: &Expert| [&expert.gate, &expert.up, &expert.down].map(Matrix::new);
        Self {
            router: Matrix::new(&op.router),
            experts: op.experts.iter().map(matrices).collect(),
            shared: op.shared.as_ref().map(|shared| matrices(&shared.expert)),
        }
    }

    /// Adds the mixture of `normed` rows to `output`.
    pub fn run(
        &self,
        machine: &mut Machine,
        op: &Experts,
        normed: &[f32],
        scratch: &mut Scratch,
        output: &mut [f32],
    ) {
        let width = self.router.columns;
        let rows: Vec<_> = (0..normed.len() / width).collect();
        let input = Input {
            values: normed,
            norm: None,
        };
        let scores = grown(&mut scratch.scores, rows.len() * self.experts.len());
        project_one(machine, input, &self.router, None, &rows, scores);
        let routes = route(op, scores);
        let mut used: Vec<_> = self.experts.iter().zip(&routes).collect();
        used.retain(|(_, route)| !route.rows.is_empty());
        mix(machine, input, &used, scratch, output);
        if let (Some(matrices), Some(shared)) = (&self.shared, &op.shared) {
            let weight = |row| 1.0 / (1.0 + (-machine.kernels.dot(row, &shared.gate)).exp());
            let weights = normed.chunks(width).map(weight).collect();
            let route = Route { rows, weights };
            mix(machine, input, &[(matrices, &route)], scratch, output);
        }
    }
}

fn route(op: &Experts, scores: &[f32]) -> Vec<Route> {
    let mut routes = vec![Route::default(); op.experts.len()];
    let mut ranked: Vec<_> = (0..op.experts.len()).collect();
    for (row, scores) in scores.chunks(op.experts.len()).enumerate() {
        let better_first = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
        ranked.select_nth_unstable_by(op.chosen - 1, better_first);
        let chosen = &mut ranked[..op.chosen];
        chosen.sort_unstable_by(better_first);
        let mass = |score: f32| (score - scores[chosen[0]]).exp();
        let total: f32 = if op.renormalize {
            chosen.iter().map(|&expert| mass(scores[expert])).sum()
        } else {
            scores.iter().map(|&score| mass(score)).sum()
        };
        for &expert in chosen.iter() {
            routes[expert].rows.push(row);
            routes[expert].weights.push(mass(scores[expert]) / total);
        }
    }
    routes
}

/// Runs experts of one shape side by side, and adds their answers in the order given, so that a
/// token's sum does not depend on the rest of the batch.
fn mix(
    machine: &mut Machine,
    input: Input,
    used: &[(&[Matrix; 3], &Route)],
    scratch: &mut Scratch,
    output: &mut [f32],
) {
    let [gate, _, down] = used[0].0;
    let visits: Vec<_> = (0..used.iter().map(|(_, route)| route.rows.len()).sum()).collect();
    let (mut inner, mut inner_targets, mut outer, mut outer_targets) =
        (vec![], vec![], vec![], vec![]);
    let mut first = 0;
    for ([gate, up, down], route) in used {
        inner.extend([gate, up].map(|matrix| Demand {
            matrix,
            rows: &route.rows,
        }));
        inner_targets.push(Target::plain(first * gate.rows, gate));
        outer.push(Demand {
            matrix: down,
            rows: &visits[first..][..route.rows.len()],
        });
        outer_targets.push(Target::plain(first * down.rows, down));
        first += route.rows.len();
    }
    let hidden = grown(&mut scratch.hidden, visits.len() * gate.rows);
    let silu = Some(Activation::Silu);
    project(machine, input, &inner, silu, &inner_targets, hidden);
    let results = grown(&mut scratch.results, visits.len() * down.rows);
    let hidden = Input {
        values: hidden,
        norm: None,
    };
    project(machine, hidden, &outer, None, &outer_targets, results);
    let shares = used
        .iter()
        .flat_map(|(_, route)| route.rows.iter().zip(&route.weights));
    for ((row, &weight), result) in shares.zip(results.chunks(down.rows)) {
        let total = &mut output[row * down.rows..][..down.rows];
        machine.kernels.blend(total, 1.0, result, weight);
    }
}
