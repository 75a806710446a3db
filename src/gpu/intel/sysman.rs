//! Sysman, the part of Level Zero that tells free memory and load. It ignores the mask, so its
//! devices are known by their addresses.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::level_zero::{
    EngineTime, LevelZero, MemoryState, PciProperties, Tagged, UnitProperties, listed,
};
use crate::gpu::runtime::Handle;
use crate::node::{GpuKey, PciAddress};
use crate::units::Mib;

/// The question that [`read_all`] answers.
pub const READ: &str = "sysman";
/// The older way to start Sysman, which keeps `zesInit` from working.
pub const OLD_SWITCH: &str = "ZES_ENABLE_SYSMAN";

/// `zes_structure_type_t`.
const PCI_PROPERTIES: u32 = 0x2;
const ENGINE_PROPERTIES: u32 = 0x5;
const MEMORY_PROPERTIES: u32 = 0xb;
const MEMORY_STATE: u32 = 0x1e;
/// `ZES_MEM_LOC_DEVICE`.
const ON_DEVICE: u32 = 1;
/// `ZES_ENGINE_GROUP_COMPUTE_ALL` and `ZES_ENGINE_GROUP_COMPUTE_SINGLE`.
const COMPUTE_ENGINES: [u32; 2] = [1, 4];

/// A scan measures the load over this time.
const LOAD_TIME: Duration = Duration::from_millis(30);

/// The library, started.
pub struct Sysman {
    library: LevelZero,
    pub gpus: Vec<SysmanGpu>,
}

/// The memory and the compute engines of one tile, or of a card without tiles.
pub struct SysmanGpu {
    pub key: GpuKey,
    memory: Vec<Handle>,
    engines: Vec<Handle>,
}

/// What a scan learns of one GPU.
#[derive(Serialize, Deserialize)]
pub struct SysmanReading {
    pub key: GpuKey,
    pub total: Option<Mib>,
    pub free: Option<Mib>,
    pub busy: Option<u32>,
}

impl Sysman {
    /// `None` without Level Zero, or with one from before 2023.
    pub fn open() -> Option<Sysman> {
        let library = LevelZero::open().ok()?;
        let mut gpus = Vec::new();
        // SAFETY: `listed` passes each list with its size.
        unsafe {
            library.zesInit(0).ok()?;
            for driver in listed(|count, drivers| library.zesDriverGet(count, drivers)).ok()? {
                let cards = listed(|count, cards| library.zesDeviceGet(driver, count, cards));
                for card in cards.unwrap_or_default() {
                    gpus.extend(gpus_of(&library, card).unwrap_or_default());
                }
            }
        }
        Some(Sysman { library, gpus })
    }

    /// A GPU's total and free memory. For a user without privileges some kernels say that all is
    /// free, which is never so, since the driver keeps some.
    pub fn memory(&self, gpu: &SysmanGpu) -> (Option<Mib>, Option<Mib>) {
        let (mut size, mut free) = (0, 0);
        for &module in &gpu.memory {
            let mut state = Tagged::new(MEMORY_STATE, MemoryState::default());
            // SAFETY: the structure is that of the call.
            if unsafe { self.library.zesMemoryGetState(module, &mut state) }.is_err() {
                return (None, None);
            }
            (size, free) = (size + state.body.size, free + state.body.free);
        }
        ((size > 0).then(|| Mib::from_bytes(size)), (free < size).then(|| Mib::from_bytes(free)))
    }

    /// How long each compute engine has worked. That may need privileges.
    pub fn engine_times(&self, gpu: &SysmanGpu) -> Option<Vec<EngineTime>> {
        let read = |&engine: &Handle| {
            let mut time = EngineTime::default();
            // SAFETY: the structure is that of the call.
            unsafe { self.library.zesEngineGetActivity(engine, &mut time) }.ok()?;
            Some(time)
        };
        gpu.engines.iter().map(read).collect::<Option<Vec<_>>>().filter(|times| !times.is_empty())
    }
}

/// # Safety
/// `card` must be one of Sysman's devices.
unsafe fn gpus_of(library: &LevelZero, card: Handle) -> Option<Vec<SysmanGpu>> {
    let mut gpus = Vec::new();
    let mut pci = Tagged::new(PCI_PROPERTIES, PciProperties::default());
    // SAFETY: each structure is that of its call, and `listed` passes each list with its size.
    unsafe {
        library.zesDevicePciGetProperties(card, &mut pci).ok()?;
        let address = pci.body.address()?;
        let modules = listed(|count, list| library.zesDeviceEnumMemoryModules(card, count, list));
        for module in modules.unwrap_or_default() {
            let mut unit = Tagged::new(MEMORY_PROPERTIES, UnitProperties::default());
            if library.zesMemoryGetProperties(module, &mut unit).is_ok()
                && unit.body.location == ON_DEVICE
            {
                gpu_of(&mut gpus, address, &unit.body).memory.push(module);
            }
        }
        let engines = listed(|count, list| library.zesDeviceEnumEngineGroups(card, count, list));
        for engine in engines.unwrap_or_default() {
            let mut unit = Tagged::new(ENGINE_PROPERTIES, UnitProperties::default());
            let is_known = library.zesEngineGetProperties(engine, &mut unit).is_ok();
            // A card with tiles may have engines that stand for all of them too.
            let is_of_one_gpu = unit.body.tile().is_some() || gpus.len() <= 1;
            if is_known && is_of_one_gpu && COMPUTE_ENGINES.contains(&unit.body.kind) {
                gpu_of(&mut gpus, address, &unit.body).engines.push(engine);
            }
        }
    }
    Some(gpus)
}

/// The entry for the GPU that a unit belongs to, which is made if it is new.
fn gpu_of<'a>(
    gpus: &'a mut Vec<SysmanGpu>,
    card: PciAddress,
    unit: &UnitProperties,
) -> &'a mut SysmanGpu {
    let key = GpuKey::at(card, unit.tile().unwrap_or(0));
    let place = gpus.iter().position(|gpu| gpu.key == key).unwrap_or_else(|| {
        gpus.push(SysmanGpu { key, memory: Vec::new(), engines: Vec::new() });
        gpus.len() - 1
    });
    &mut gpus[place]
}

/// The percentage of the time between two readings in which the busiest engine worked.
pub fn busy_between(before: &[EngineTime], after: &[EngineTime]) -> Option<f64> {
    let percent = |(before, after): (&EngineTime, &EngineTime)| {
        let time = after.now.checked_sub(before.now).filter(|&time| time > 0)?;
        Some((100.0 * after.active.checked_sub(before.active)? as f64 / time as f64).min(100.0))
    };
    before.iter().zip(after).filter_map(percent).max_by(f64::total_cmp)
}

/// In a helper process: reads every GPU.
pub fn read_all() -> Vec<SysmanReading> {
    let Some(sysman) = Sysman::open() else { return Vec::new() };
    let times = || sysman.gpus.iter().map(|gpu| sysman.engine_times(gpu));
    let before: Vec<_> = times().collect();
    if before.iter().any(Option::is_some) {
        std::thread::sleep(LOAD_TIME);
    }
    let busy =
        before.into_iter().zip(times()).map(|(before, after)| busy_between(&before?, &after?));
    let reading = |(gpu, busy): (&SysmanGpu, Option<f64>)| {
        let (total, free) = sysman.memory(gpu);
        SysmanReading {
            key: gpu.key.clone(),
            total,
            free,
            busy: busy.map(|busy| (busy + 0.5) as u32),
        }
    };
    sysman.gpus.iter().zip(busy).map(reading).collect()
}
