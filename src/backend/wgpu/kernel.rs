//! The shaders, and one dispatch of one of them.

use wgpu::Buffer;

use crate::backend::gpu::layout::Layout;

/// An entry point with the constants that are compiled into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Embed(Layout),
    Matvec { layout: Layout, tokens: usize },
    Matmul { layout: Layout, tokens: usize },
    Gather,
    AddNormed,
    Copy,
    Rotate,
    Attend { size: usize, quads: usize },
    Merge { size: usize },
    Convolve,
    Scan { size: usize },
    Gate,
    Choose,
    List,
    Blend,
    Penalize,
    Shortlist,
}

macro_rules! shader {
    ($($file:literal),+) => {
        concat!(include_str!("shaders/common.wgsl"), $(include_str!(concat!("shaders/", $file, ".wgsl"))),+)
    };
}

impl Kernel {
    pub fn entry_point_and_text(self) -> (&'static str, &'static str) {
        match self {
            Self::Embed(_) => ("embed", shader!("tables", "matrix", "embed")),
            Self::Matvec { .. } => ("matvec", shader!("matrix", "product", "matvec")),
            Self::Matmul { .. } => ("matmul", shader!("matrix", "product", "matmul")),
            Self::Gather => ("gather", shader!("tables", "gather")),
            Self::AddNormed => ("add_normed", shader!("add_normed")),
            Self::Copy => ("copy", shader!("copy")),
            Self::Rotate => ("rotate", shader!("tables", "rotate")),
            Self::Attend { .. } => ("attend", shader!("tables", "attend")),
            Self::Merge { .. } => ("merge", shader!("tables", "attend")),
            Self::Convolve => ("convolve", shader!("tables", "delta_ends")),
            Self::Scan { .. } => ("scan", shader!("tables", "delta_scan")),
            Self::Gate => ("gate", shader!("tables", "delta_ends")),
            Self::Choose => ("choose", shader!("route")),
            Self::List => ("list", shader!("route")),
            Self::Blend => ("blend", shader!("blend")),
            Self::Penalize => ("penalize", shader!("shortlist")),
            Self::Shortlist => ("shortlist", shader!("shortlist")),
        }
    }

    fn constants(self) -> Vec<(&'static str, usize)> {
        let of_matrix = |layout: Layout, tokens| {
            let (bits, groups) = layout.bits_and_groups();
            vec![("BITS", bits), ("GROUPS", groups), ("TOKENS", tokens)]
        };
        match self {
            Self::Embed(layout) => of_matrix(layout, 1),
            Self::Matvec { layout, tokens } | Self::Matmul { layout, tokens } => {
                of_matrix(layout, tokens)
            }
            Self::Attend { size, quads } => vec![("SIZE", size), ("QUADS", quads)],
            Self::Merge { size } => vec![("SIZE", size), ("QUADS", 1)],
            Self::Scan { size } => vec![("SIZE", size)],
            _ => Vec::new(),
        }
    }
}

/// Every launch of a kernel binds as many buffers, and names the same parameters in the same order.
#[derive(Clone)]
pub struct Launch {
    pub kernel: Kernel,
    pub grid: [usize; 3],
    /// In the order of the shader's bindings: those only read, then those written.
    pub buffers: Vec<Buffer>,
    pub read_only: usize,
    pub parameters: Vec<u32>,
    /// The name and WGSL type of each parameter.
    fields: Vec<(&'static str, &'static str)>,
}

impl Launch {
    pub fn new(kernel: Kernel, grid: [usize; 3], read: &[&Buffer], written: &[&Buffer]) -> Self {
        Self {
            kernel,
            grid,
            buffers: read.iter().chain(written).copied().cloned().collect(),
            read_only: read.len(),
            parameters: Vec::with_capacity(16),
            fields: Vec::with_capacity(16),
        }
    }

    /// The same bindings and parameters for another entry point of the shader.
    pub fn again(&self, kernel: Kernel, grid: [usize; 3]) -> Self {
        Self {
            kernel,
            grid,
            ..self.clone()
        }
    }

    pub fn count(self, name: &'static str, value: usize) -> Self {
        self.with(name, "u32", value.try_into().unwrap_or(u32::MAX))
    }

    pub fn flag(self, name: &'static str, value: bool) -> Self {
        self.with(name, "u32", value.into())
    }

    pub fn real(self, name: &'static str, value: f32) -> Self {
        self.with(name, "f32", value.to_bits())
    }

    fn with(mut self, name: &'static str, kind: &'static str, bits: u32) -> Self {
        self.fields.push((name, kind));
        self.parameters.push(bits);
        self
    }

    /// The kernel's whole shader. Its parameters are declared from here, so the two sides agree.
    pub fn source(&self) -> String {
        let mut source = format!("{}\n", self.kernel.entry_point_and_text().1);
        for (name, value) in self.kernel.constants() {
            source += &format!("const {name} = {value}u;\n");
        }
        let field = |(name, kind): &(&str, &str)| format!("{name}: {kind}");
        let fields = Vec::from_iter(self.fields.iter().map(field)).join(", ");
        source + &format!("struct Parameters {{ {fields} }}\nvar<immediate> p: Parameters;")
    }
}
