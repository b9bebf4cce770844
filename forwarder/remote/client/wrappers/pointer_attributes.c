/* Frameworks ask about each new address that they pass on. All addresses in one allocation have the
 * same attributes, and so have all that the driver does not know. So the question is put about one
 * that stands for them, whose answer the memo keeps. */
#include "forwarder/codec/codec.h"
#include "forwarder/memory/address_zones.h"
#include "forwarder/remote/client/model/following.h"
#include "forwarder/remote/client/reserved_zones.h"
#include "forwarder/remote/client/session.h"
#include "generated/remote_entries.h"

enum { MAX_ATTRIBUTES = 32 };

static bool is_pageable(struct session *session, CUdeviceptr address)
{
    return address >= (size_t)getpagesize() && address < ADDRESS_SPACE_END &&
           !reserved_zones_is_workers(address) &&
           mirror_find(&session->host_memory.mirror, address).kind == REGION_NONE;
}

static CUdeviceptr representative_of(CUdeviceptr address, bool may_be_pageable)
{
    static const char pageable;
    struct session *session = session_get();
    if (session->state != SESSION_OPEN || !(session->shortcuts & SHORTCUT_CALLS) ||
        session->driver.has_graph_memory) {
        return address;
    }
    if (may_be_pageable && is_pageable(session, address) &&
        is_pageable(session, (uintptr_t)&pageable)) {
        return (uintptr_t)&pageable;
    }
    return model_start_of_memory(&session->model, address);
}

static bool gives_address(CUpointer_attribute attribute)
{
    return attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER ||
           attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER;
}

static bool is_known(CUpointer_attribute attribute)
{
    return attribute >= CU_POINTER_ATTRIBUTE_CONTEXT &&
           attribute <= CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR &&
           attribute != CU_POINTER_ATTRIBUTE_P2P_TOKENS;
}

struct question {
    unsigned int count;
    CUpointer_attribute *attributes;
    void **outputs;
    /* This form fails for an address that the driver does not know. */
    bool is_single;
};

static CUresult ask(struct question question, CUdeviceptr address)
{
    return question.is_single
               ? remote_cuPointerGetAttribute(*question.outputs, *question.attributes, address)
               : remote_cuPointerGetAttributes(question.count, question.attributes,
                                               question.outputs, address);
}

/* False if an address in the answer is neither null nor the one that was asked about. */
static bool ask_instead(struct question question, CUdeviceptr address, CUdeviceptr representative,
                        CUresult *result)
{
    void *outputs[MAX_ATTRIBUTES];
    uint64_t addresses[MAX_ATTRIBUTES];
    for (size_t i = 0; i < question.count; i++) {
        if (!is_known(question.attributes[i]) || !question.outputs[i]) {
            return false;
        }
        addresses[i] = UINT64_MAX;
        outputs[i] = gives_address(question.attributes[i]) ? &addresses[i] : question.outputs[i];
    }
    *result =
        ask((struct question){question.count, question.attributes, outputs, question.is_single},
            representative);
    for (size_t i = 0; i < question.count; i++) {
        if (addresses[i] == 0 || addresses[i] == representative) {
            slot_set(question.outputs[i], (void *)(addresses[i] ? address : 0));
        } else if (addresses[i] != UINT64_MAX) {
            return false;
        }
    }
    return true;
}

static CUresult answer(struct question question, CUdeviceptr address)
{
    CUdeviceptr representative = representative_of(address, !question.is_single);
    CUresult result;
    return representative != address && question.count <= MAX_ATTRIBUTES && question.attributes &&
                   question.outputs && ask_instead(question, address, representative, &result)
               ? result
               : ask(question, address);
}

CUresult client_cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    return answer((struct question){1, &attribute, &data, .is_single = true}, ptr);
}

CUresult client_cuPointerGetAttributes(unsigned int numAttributes, CUpointer_attribute *attributes,
                                       void **data, CUdeviceptr ptr)
{
    return answer((struct question){numAttributes, attributes, data, .is_single = false}, ptr);
}
