//! One card through the driver: its kernels, its stream and its memory.
//!
//! The `unsafe` here is calls into the driver, on handles that these types own.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::{self, CUdevice_attribute::*, CUfunction_attribute::*};
use cudarc::driver::{CudaContext, CudaGraph, CudaStream, DriverError, result};

use super::parameters::{Address, KERNEL_NAMES, Kernel};
use crate::error::{Error, ErrorKind, Result};

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        let words = error
            .error_string()
            .unwrap_or(c"unknown error")
            .to_string_lossy();
        ErrorKind::InferenceFailed.because(format!("CUDA: {words} ({:?})", error.0))
    }
}

/// A build of the kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Image {
    Turing,
    Ampere,
    Hopper,
}

/// The driver wants an image aligned.
#[repr(C, align(16))]
struct Aligned<Bytes: ?Sized>(Bytes);

impl Image {
    /// Those that run at a compute capability, the fastest first.
    pub fn usable(capability: (i32, i32)) -> &'static [Self] {
        match capability {
            (9, 0) => &[Self::Hopper, Self::Ampere, Self::Turing],
            (8.., _) => &[Self::Ampere, Self::Turing],
            (7, 5) => &[Self::Turing],
            _ => &[],
        }
    }

    fn code(self) -> &'static Aligned<[u8]> {
        macro_rules! built {
            ($file:literal) => {{
                static CODE: &Aligned<[u8]> =
                    &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), $file)));
                CODE
            }};
        }
        match self {
            Self::Turing => built!("/turing.fatbin"),
            Self::Ampere => built!("/ampere.fatbin"),
            Self::Hopper => built!("/hopper.fatbin"),
        }
    }
}

/// The card with this index or with this in its name, or else the first.
pub fn find_card(wanted: Option<&str>) -> Result<Arc<CudaContext>> {
    let unavailable = |reason: String| ErrorKind::BackendUnavailable.because(reason);
    // cudarc panics where the library or one of its functions is missing, so look first.
    if !unsafe { sys::is_culib_present() } {
        return Err(unavailable("no NVIDIA driver is installed".into()));
    }
    let mut version = 0;
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    if version < 12000 {
        let major = version / 1000;
        return Err(unavailable(format!(
            "the NVIDIA driver is for CUDA {major}; update it to 12 or later"
        )));
    }
    let names = (0..CudaContext::device_count()?)
        .map(|index| result::device::get_name(result::device::get(index)?))
        .collect::<Result<Vec<_>, _>>()?;
    let wanted = wanted.unwrap_or("0");
    let index = match wanted.parse::<usize>() {
        Ok(index) if index < names.len() => Some(index),
        // "4090" is a name, but "1" is not meant as a part of "H100".
        Ok(..100) => None,
        _ => names
            .iter()
            .position(|name| name.to_lowercase().contains(&wanted.to_lowercase())),
    };
    let index = index.ok_or_else(|| {
        unavailable(format!(
            "no CUDA device matches {wanted:?}; found, from 0: {names:?}"
        ))
    })?;
    Ok(CudaContext::new(index)?)
}

/// A kernel with all that it needs to start.
pub struct Launch {
    kernel: Kernel,
    grid: [u32; 3],
    threads: u32,
    shared_bytes: u32,
    parameters: Vec<u8>,
}

impl Launch {
    pub fn new(kernel: Kernel, grid: [usize; 3], threads: usize, parameters: impl Pod) -> Self {
        Self {
            kernel,
            grid: grid.map(|blocks| blocks as u32),
            threads: threads as u32,
            // What a reduction over the block needs.
            shared_bytes: 256,
            parameters: bytemuck::bytes_of(&parameters).to_vec(),
        }
    }

    pub fn with_shared(self, bytes: usize) -> Self {
        Self {
            shared_bytes: bytes as u32,
            ..self
        }
    }
}

pub struct Device {
    pub stream: Arc<CudaStream>,
    pub image: Image,
    pub multiprocessors: usize,
    /// The most that a block can have.
    pub shared_bytes: usize,
    module: sys::CUmodule,
    functions: Vec<sys::CUfunction>,
    allocations: RefCell<Vec<Address>>,
}

// The driver's handles may be used on any thread that has bound the context.
unsafe impl Send for Device {}

impl Device {
    pub fn new(card: &Arc<CudaContext>, image: Image) -> Result<Self> {
        card.bind_to_thread()?;
        let mut device = Self {
            stream: card.new_stream()?,
            image,
            multiprocessors: card.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            shared_bytes: card.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                as usize,
            module: unsafe { result::module::load_data(image.code().0.as_ptr().cast()) }?,
            functions: Vec::new(),
            allocations: RefCell::default(),
        };
        for (index, &name) in KERNEL_NAMES.iter().enumerate() {
            let hopper_only =
                [Kernel::Matmul64 as usize, Kernel::Matmul256 as usize].contains(&index);
            if hopper_only && image != Image::Hopper {
                device.functions.push(std::ptr::null_mut());
                continue;
            }
            unsafe {
                use result::function::{get_function_attribute, set_function_attribute};
                let function = result::module::get_function(device.module, name.into())?;
                let room = device.shared_bytes as i32
                    - get_function_attribute(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
                set_function_attribute(
                    function,
                    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    room,
                )?;
                device.functions.push(function);
            }
        }
        Ok(device)
    }

    pub fn card(&self) -> &Arc<CudaContext> {
        self.stream.context()
    }

    /// Memory that lasts as long as the device.
    pub fn allocate(&self, bytes: usize) -> Result<Address> {
        let address = unsafe { result::malloc_sync(bytes.max(1)) }?;
        self.allocations.borrow_mut().push(address);
        Ok(address)
    }

    /// For loading: the copy is not ordered with the stream until the card has been synchronized.
    pub fn upload(&self, values: &[impl Pod]) -> Result<Address> {
        let address = self.allocate(size_of_val(values))?;
        if !values.is_empty() {
            unsafe { result::memcpy_htod_sync(address, values) }?;
        }
        Ok(address)
    }

    /// Starts a copy. The caller leaves `from` unchanged until the stream has passed it.
    pub fn send(&self, from: &Pinned, bytes: usize, to: Address) -> Result<()> {
        Ok(unsafe {
            result::memcpy_htod_async(to, &from.bytes()[..bytes], self.stream.cu_stream())
        }?)
    }

    pub fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        Ok(unsafe { result::memcpy_dtod_async(to, from, bytes, self.stream.cu_stream()) }?)
    }

    /// Reads what the stream has finished writing.
    pub fn download(&self, from: Address, count: usize) -> Result<Vec<f32>> {
        let mut values = vec![0.0; count];
        unsafe { result::memcpy_dtoh_sync(&mut values, from) }?;
        Ok(values)
    }

    /// Queues kernels. On Hopper each but the first starts early and waits for its inputs itself.
    pub fn run<'a>(&self, launches: impl IntoIterator<Item = &'a Launch>) -> Result<()> {
        let overlaps = self.image == Image::Hopper;
        let mut early_start = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue {
                programmaticStreamSerializationAllowed: 1,
            },
        };
        for (index, launch) in launches.into_iter().enumerate() {
            let configuration = sys::CUlaunchConfig {
                gridDimX: launch.grid[0],
                gridDimY: launch.grid[1],
                gridDimZ: launch.grid[2],
                blockDimX: launch.threads,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: launch.shared_bytes,
                hStream: self.stream.cu_stream(),
                attrs: &mut early_start,
                numAttrs: u32::from(overlaps && index > 0),
            };
            let mut parameters = launch.parameters.as_ptr() as *mut c_void;
            let function = self.functions[launch.kernel as usize];
            unsafe {
                sys::cuLaunchKernelEx(
                    &configuration,
                    function,
                    &mut parameters,
                    std::ptr::null_mut(),
                )
            }
            .result()?;
        }
        Ok(())
    }

    pub fn record<'a>(&self, launches: impl IntoIterator<Item = &'a Launch>) -> Result<Graph> {
        self.stream
            .begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        let queued = self.run(launches);
        let flag = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        let graph = self.stream.end_capture(flag);
        queued?;
        Ok(Graph(
            graph?.expect("a capture that succeeds gives a graph"),
        ))
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // After a fault nothing can be freed, and the fault has been reported.
        let _ = self.card().synchronize();
        for address in self.allocations.take() {
            let _ = unsafe { result::free_sync(address) };
        }
        let _ = unsafe { result::module::unload(self.module) };
    }
}

/// A CUDA graph: recorded launches, replayed at the cost of one.
pub struct Graph(pub CudaGraph);

// A graph may not be used by two threads at once, which `Graph` not being `Sync` ensures.
unsafe impl Send for Graph {}

/// Host memory that the card reads and writes directly.
pub struct Pinned {
    start: *mut u8,
    bytes: usize,
    card: Arc<CudaContext>,
}

// It owns its memory, as a `Vec` does.
unsafe impl Send for Pinned {}

impl Pinned {
    pub fn new(device: &Device, bytes: usize) -> Result<Self> {
        let start = unsafe { result::malloc_host(bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP) }?.cast();
        Ok(Self {
            start,
            bytes,
            card: Arc::clone(device.card()),
        })
    }

    /// Host and card share one address space.
    pub fn address(&self) -> Address {
        self.start as Address
    }

    pub fn bytes(&self) -> &[u8] {
        unsafe { std::slice::from_raw_parts(self.start, self.bytes) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        unsafe { std::slice::from_raw_parts_mut(self.start, self.bytes) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = self.card.synchronize();
        let _ = unsafe { result::free_host(self.start.cast()) };
    }
}

/// Carries a step's tables to the card, to the same address until it has to grow.
pub struct StagingBuffer {
    host: Pinned,
    address: Address,
}

impl StagingBuffer {
    pub fn new(device: &Device, bytes: usize) -> Result<Self> {
        Ok(Self {
            host: Pinned::new(device, bytes)?,
            address: device.allocate(bytes)?,
        })
    }

    /// Starts copying `tables`, end to end, and returns where they go. The last copy must have finished.
    pub fn send(&mut self, device: &Device, tables: &[&[u8]]) -> Result<Address> {
        let bytes: usize = tables.iter().map(|table| table.len()).sum();
        if bytes > self.host.bytes {
            // Doubling keeps all that was outgrown smaller than what is in use.
            *self = Self::new(device, bytes.next_power_of_two())?;
        }
        let mut at = 0;
        for table in tables {
            self.host.bytes_mut()[at..][..table.len()].copy_from_slice(table);
            at += table.len();
        }
        device.send(&self.host, bytes, self.address)?;
        Ok(self.address)
    }
}
