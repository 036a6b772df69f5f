//! Which adapter a request gets.

use wgpu::{
    Adapter, AdapterInfo, Backends, DeviceType, Instance, InstanceDescriptor, InstanceFlags,
};

use crate::error::{ErrorKind, Result};

/// Past this share of the memory that the driver grants, an allocation fails instead of paging.
const BUDGET_PERCENT: u8 = 95;

pub fn find(wanted: Option<&str>) -> Result<Adapter> {
    let mut descriptor = InstanceDescriptor::new_without_display_handle();
    descriptor.flags = InstanceFlags::empty();
    descriptor.memory_budget_thresholds.for_resource_creation = Some(BUDGET_PERCENT);
    let mut adapters =
        pollster::block_on(Instance::new(descriptor).enumerate_adapters(Backends::PRIMARY));
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu => 2,
        DeviceType::Other | DeviceType::Cpu => 3,
    });
    let described: Vec<_> = (adapters.iter().map(Adapter::get_info))
        .map(|info| (name(&info), is_gpu(&info)))
        .collect();
    Ok(adapters.swap_remove(choose(&described, wanted)?))
}

/// An adapter that does not say what it is does not count as a GPU.
pub fn is_gpu(info: &AdapterInfo) -> bool {
    !matches!(info.device_type, DeviceType::Cpu | DeviceType::Other)
}

pub fn name(info: &AdapterInfo) -> String {
    let kind = if is_gpu(info) { "" } else { "software, " };
    format!("{} [{kind}{:?}]", info.name, info.backend)
}

/// `adapters` are names with whether each is a GPU, the GPUs first. An index counts GPUs only.
fn choose(adapters: &[(String, bool)], wanted: Option<&str>) -> Result<usize> {
    let gpu = |index: usize| {
        adapters
            .get(index)
            .and_then(|(_, is_gpu)| is_gpu.then_some(index))
    };
    let found = match wanted.map(|wanted| (wanted.parse(), wanted.to_lowercase())) {
        None => gpu(0),
        Some((Ok(index), _)) => gpu(index),
        Some((_, part)) => (adapters.iter()).position(|(name, is_gpu)| {
            name.to_lowercase().contains(&part) && (*is_gpu || !part.trim().is_empty())
        }),
    };
    found.ok_or_else(|| {
        let missing = wanted.map_or("no GPU".to_owned(), |wanted| format!("no adapter for --device {wanted}"));
        let names: Vec<_> = adapters.iter().map(|(name, _)| name.as_str()).collect();
        ErrorKind::BackendUnavailable.because(match names.join(", ").as_str() {
            "" => format!("wgpu found {missing}; is a Vulkan, Metal or DX12 driver installed?"),
            names => format!("wgpu found {missing} among {names}; a software adapter is used only when --device has part of its name"),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_software_adapter_is_chosen_only_by_its_name() {
        let adapters = [("Radeon", true), ("Iris", true), ("llvmpipe", false)]
            .map(|(name, is_gpu)| (name.to_owned(), is_gpu));
        let wishes = [
            None,
            Some("1"),
            Some("2"),
            Some("IRIS"),
            Some("llvm"),
            Some("other"),
        ];
        let chosen = wishes.map(|wanted| choose(&adapters, wanted).ok());
        assert_eq!(chosen, [Some(0), Some(1), None, Some(1), Some(2), None]);
        for wanted in [None, Some("0"), Some("")] {
            let error = choose(&adapters[2..], wanted).unwrap_err();
            assert_eq!(error.kind, ErrorKind::BackendUnavailable);
            assert!(error.message.contains("llvmpipe"), "{error}");
        }
    }
}
