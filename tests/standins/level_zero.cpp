// Plays Level Zero with Intel's own headers, and runs gpurun's kernel on the CPU.
//
// The file that STANDIN_TILES names has a line for each tile: BUS TILE TOTAL_MIB FREE_MIB BUSY. Only
// plain numbers in a flat ZE_AFFINITY_MASK choose among them. With STANDIN_WRONG_VALUE, one value
// comes out wrong.
#include <level_zero/zes_api.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

static unsigned work_item;
#define kernel static
#define global
#define get_global_id(dimension) work_item
#include "../../src/gpu/intel/kernel.cl"
#undef kernel

struct Tile {
    uint32_t bus, number;
    uint64_t total_mib, free_mib, busy;
};

static std::vector<Tile> tiles;
static unsigned *arguments[2], group_size;

static ze_result_t read_tiles()
{
    std::ifstream file(getenv("STANDIN_TILES"));
    for (Tile tile; file >> std::hex >> tile.bus >> std::dec >> tile.number >> tile.total_mib >> tile.free_mib >> tile.busy;)
        tiles.push_back(tile);
    return tiles.empty() ? ZE_RESULT_ERROR_UNINITIALIZED : ZE_RESULT_SUCCESS;
}

// Every handle points at a tile, and that of a card at its first.
static const Tile &tile_of(const void *handle) { return *static_cast<const Tile *>(handle); }

template <class Handle, class Test> static ze_result_t list(uint32_t *count, Handle *handles, Test is_listed)
{
    *count = 0;
    for (Tile &tile : tiles) {
        if (!is_listed(tile))
            continue;
        if (handles)
            handles[*count] = reinterpret_cast<Handle>(&tile);
        ++*count;
    }
    return ZE_RESULT_SUCCESS;
}

static bool is_first(const Tile &tile) { return &tile == tiles.data(); }

static bool is_shown(const Tile &tile)
{
    const char *mask = getenv("ZE_AFFINITY_MASK");
    std::string entry = "," + std::to_string(&tile - tiles.data()) + ",";
    return !mask || ("," + std::string(mask) + ",").find(entry) != std::string::npos;
}

static ze_result_t expect(bool holds) { return holds ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_INVALID_ARGUMENT; }

extern "C" {

ze_result_t zeInit(ze_init_flags_t) { return read_tiles(); }
ze_result_t zeDriverGet(uint32_t *count, ze_driver_handle_t *drivers) { return list(count, drivers, is_first); }
ze_result_t zeDeviceGet(ze_driver_handle_t, uint32_t *count, ze_device_handle_t *devices) { return list(count, devices, is_shown); }

ze_result_t zeDeviceGetProperties(ze_device_handle_t device, ze_device_properties_t *properties)
{
    properties->uuid.id[15] = tile_of(device).number + 1;
    memset(properties->name, 0, sizeof properties->name);
    return expect(properties->stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
}

ze_result_t zeDevicePciGetPropertiesExt(ze_device_handle_t device, ze_pci_ext_properties_t *pci)
{
    pci->address = {0, tile_of(device).bus, 0, 0};
    return expect(pci->stype == ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES);
}

ze_result_t zeContextCreate(ze_driver_handle_t, const ze_context_desc_t *how, ze_context_handle_t *)
{
    return expect(how->stype == ZE_STRUCTURE_TYPE_CONTEXT_DESC);
}

ze_result_t zeCommandListCreateImmediate(ze_context_handle_t, ze_device_handle_t, const ze_command_queue_desc_t *how,
                                         ze_command_list_handle_t *)
{
    return expect(how->stype == ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC && how->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS);
}

ze_result_t zeModuleCreate(ze_context_handle_t, ze_device_handle_t, const ze_module_desc_t *how, ze_module_handle_t *,
                           ze_module_build_log_handle_t *)
{
    bool is_spirv = how->format == ZE_MODULE_FORMAT_IL_SPIRV && memcmp(how->pInputModule, "\x03\x02\x23\x07", 4) == 0;
    return expect(how->stype == ZE_STRUCTURE_TYPE_MODULE_DESC && is_spirv);
}

ze_result_t zeKernelCreate(ze_module_handle_t, const ze_kernel_desc_t *how, ze_kernel_handle_t *)
{
    return expect(how->stype == ZE_STRUCTURE_TYPE_KERNEL_DESC && strcmp(how->pKernelName, "scramble") == 0);
}

ze_result_t zeKernelSetGroupSize(ze_kernel_handle_t, uint32_t x, uint32_t y, uint32_t z)
{
    group_size = x * y * z;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeKernelSetArgumentValue(ze_kernel_handle_t, uint32_t index, size_t bytes, const void *value)
{
    return expect(memcpy(&arguments[index], value, bytes));
}

ze_result_t zeMemAllocHost(ze_context_handle_t, const ze_host_mem_alloc_desc_t *how, size_t bytes, size_t, void **memory)
{
    return expect(how->stype == ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC && (*memory = calloc(bytes, 1)));
}

ze_result_t zeMemAllocDevice(ze_context_handle_t, const ze_device_mem_alloc_desc_t *how, size_t bytes, size_t,
                             ze_device_handle_t, void **memory)
{
    return expect(how->stype == ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC && (*memory = calloc(bytes, 1)));
}

ze_result_t zeCommandListAppendMemoryCopy(ze_command_list_handle_t, void *to, const void *from, size_t bytes,
                                          ze_event_handle_t, uint32_t, ze_event_handle_t *)
{
    return expect(memcpy(to, from, bytes));
}

ze_result_t zeCommandListAppendLaunchKernel(ze_command_list_handle_t, ze_kernel_handle_t, const ze_group_count_t *groups,
                                            ze_event_handle_t, uint32_t, ze_event_handle_t *)
{
    for (work_item = 0; work_item < groups->groupCountX * group_size; work_item++)
        scramble(arguments[0], arguments[1]);
    if (getenv("STANDIN_WRONG_VALUE"))
        arguments[0][7]++;
    return ZE_RESULT_SUCCESS;
}

// These three are newer than Debian 12's headers.
ze_result_t zesInit(uint32_t) { return getenv("ZES_ENABLE_SYSMAN") ? ZE_RESULT_ERROR_UNINITIALIZED : read_tiles(); }
ze_result_t zesDriverGet(uint32_t *count, zes_driver_handle_t *drivers) { return list(count, drivers, is_first); }

ze_result_t zesDeviceGet(zes_driver_handle_t, uint32_t *count, zes_device_handle_t *cards)
{
    return list(count, cards, [](const Tile &tile) { return tile.number == 0; });
}

ze_result_t zesDevicePciGetProperties(zes_device_handle_t card, zes_pci_properties_t *pci)
{
    pci->address = {0, tile_of(card).bus, 0, 0};
    pci->haveReplayCounters = false;
    return expect(pci->stype == ZES_STRUCTURE_TYPE_PCI_PROPERTIES);
}

ze_result_t zesDeviceEnumMemoryModules(zes_device_handle_t card, uint32_t *count, zes_mem_handle_t *modules)
{
    return list(count, modules, [&](const Tile &tile) { return tile.bus == tile_of(card).bus; });
}

ze_result_t zesMemoryGetProperties(zes_mem_handle_t module, zes_mem_properties_t *properties)
{
    properties->onSubdevice = true;
    properties->subdeviceId = tile_of(module).number;
    properties->location = ZES_MEM_LOC_DEVICE;
    properties->numChannels = -1;
    return expect(properties->stype == ZES_STRUCTURE_TYPE_MEM_PROPERTIES);
}

ze_result_t zesMemoryGetState(zes_mem_handle_t module, zes_mem_state_t *state)
{
    state->size = tile_of(module).total_mib << 20;
    state->free = tile_of(module).free_mib << 20;
    return expect(state->stype == ZES_STRUCTURE_TYPE_MEM_STATE);
}

ze_result_t zesDeviceEnumEngineGroups(zes_device_handle_t card, uint32_t *count, zes_engine_handle_t *engines)
{
    return list(count, engines, [&](const Tile &tile) { return tile.bus == tile_of(card).bus; });
}

ze_result_t zesEngineGetProperties(zes_engine_handle_t engine, zes_engine_properties_t *properties)
{
    properties->type = ZES_ENGINE_GROUP_COMPUTE_ALL;
    properties->onSubdevice = true;
    properties->subdeviceId = tile_of(engine).number;
    return expect(properties->stype == ZES_STRUCTURE_TYPE_ENGINE_PROPERTIES);
}

ze_result_t zesEngineGetActivity(zes_engine_handle_t engine, zes_engine_stats_t *time)
{
    time->timestamp = std::chrono::steady_clock::now().time_since_epoch() / std::chrono::microseconds(1);
    time->activeTime = time->timestamp * tile_of(engine).busy / 100;
    return ZE_RESULT_SUCCESS;
}
}
