#include "cfi.h"

#include <dwarf.h>
#include <gelf.h>

#define FUNCTIONS_MAX (4U * 1024 * 1024)
#define ENCODING_FORMAT_MASK 0x0f
#define ENCODING_BASE_MASK 0x70

/* 0 for the encodings of no fixed size, which no linker uses for addresses. */
static size_t encoded_bytes(uint8_t encoding)
{
        switch (encoding & ENCODING_FORMAT_MASK) {
        case DW_EH_PE_udata4:
        case DW_EH_PE_sdata4:
                return 4;
        case DW_EH_PE_absptr:
        case DW_EH_PE_udata8:
        case DW_EH_PE_sdata8:
                return 8;
        default:
                return 0;
        }
}

/* How the functions that share this entry encode their addresses. */
static uint8_t address_encoding(const Dwarf_CIE *cie)
{
        size_t at = 0;

        if (cie->augmentation[0] != 'z')
                return DW_EH_PE_absptr;

        for (const char *letter = cie->augmentation + 1; *letter && at < cie->augmentation_data_size; letter++)
                if (*letter == 'R')
                        return cie->augmentation_data[at];
                else if (*letter == 'P')
                        at += 1 + encoded_bytes(cie->augmentation_data[at]);
                else if (*letter == 'L')
                        at++;
        return DW_EH_PE_absptr;
}

int cfi_list_functions(Elf *elf, Elf_Scn *section, bool is_eh_frame, address_list *starts)
{
        const unsigned char *ident = (const unsigned char *)elf_getident(elf, NULL);
        Elf_Data *data = elf_getdata(section, NULL);
        Dwarf_CFI_Entry entry, common;
        GElf_Shdr header;

        if (!data || !data->d_buf || !gelf_getshdr(section, &header))
                return 0;

        for (Dwarf_Off offset = 0, next = 0, unused;; offset = next) {
                int r = dwarf_next_cfi(ident, data, is_eh_frame, offset, &next, &entry);
                if (r > 0 || next <= offset || next == (Dwarf_Off)-1)
                        return 0;
                if (r < 0 || dwarf_cfi_cie_p(&entry) ||
                    dwarf_next_cfi(ident, data, is_eh_frame, entry.fde.CIE_pointer, &unused, &common) != 0 ||
                    !dwarf_cfi_cie_p(&common))
                        continue;

                uint8_t encoding = address_encoding(&common.cie);
                size_t n_bytes = encoded_bytes(encoding);
                uint64_t start = 0;
                if (n_bytes == 0 || entry.fde.end - entry.fde.start < (ptrdiff_t)n_bytes)
                        continue;

                memcpy(&start, entry.fde.start, n_bytes);
                start = le64toh(start);
                if ((encoding & ENCODING_FORMAT_MASK) == DW_EH_PE_sdata4)
                        start = (uint64_t)(int64_t)(int32_t)start;
                if ((encoding & ENCODING_BASE_MASK) == DW_EH_PE_pcrel)
                        start += header.sh_addr + (uint64_t)(entry.fde.start - (const uint8_t *)data->d_buf);

                r = starts->count < FUNCTIONS_MAX ? array_append(starts, start) : -EFBIG;
                if (r < 0)
                        return r;
        }
}

static bool take_offset(Dwarf_Word number, int32_t *ret)
{
        *ret = (int32_t)number;
        return *ret == (int64_t)number;
}

static bool take_register(Dwarf_Word number, uint16_t *ret)
{
        *ret = (uint16_t)number;
        return number < UNWIND_REGISTERS_MAX;
}

static bool take_register_and_offset(const Dwarf_Op *op, uint16_t *ret_register, int32_t *ret_offset)
{
        if (op->atom == DW_OP_bregx)
                return take_register(op->number, ret_register) && take_offset(op->number2, ret_offset);
        return op->atom >= DW_OP_breg0 && op->atom <= DW_OP_breg31 &&
               take_register((Dwarf_Word)op->atom - DW_OP_breg0, ret_register) &&
               take_offset(op->number, ret_offset);
}

/* What linkers write for x86-64's stubs: rsp + 8 + (((rip & 15) >= N) << 3). */
static bool is_plt_expression(const Dwarf_Op *ops, size_t n_ops)
{
        return n_ops == 9 && ops[1].atom == DW_OP_breg16 && ops[1].number == 0 && ops[2].atom == DW_OP_lit15 &&
               ops[3].atom == DW_OP_and && ops[4].atom >= DW_OP_lit0 && ops[4].atom <= DW_OP_lit15 &&
               ops[5].atom == DW_OP_ge && ops[6].atom == DW_OP_lit3 && ops[7].atom == DW_OP_shl &&
               ops[8].atom == DW_OP_plus;
}

static enum rule_kind translate_cfa(Dwarf_Frame *frame, struct unwind_rule *rule)
{
        Dwarf_Op *ops;
        size_t n_ops;

        if (dwarf_frame_cfa(frame, &ops, &n_ops) != 0 || n_ops == 0 ||
            !take_register_and_offset(&ops[0], &rule->reg, &rule->offset))
                return RULE_UNSUPPORTED;
        if (n_ops == 1)
                return RULE_OFFSET;
        if (is_plt_expression(ops, n_ops)) {
                rule->operand = ops[4].atom - DW_OP_lit0;
                return RULE_PLT;
        }

        bool adds = n_ops == 3 && ops[2].atom == DW_OP_plus_uconst && take_offset(ops[2].number, &rule->operand);
        return ops[1].atom == DW_OP_deref && (n_ops == 2 || adds) ? RULE_INDIRECT : RULE_UNSUPPORTED;
}

/* False if the register is said to be undefined. It then comes out as unchanged, because libdw says the same of
 * some that the rules merely do not mention. */
static bool translate_register(Dwarf_Frame *frame, int reg, struct saved_register *ret)
{
        struct saved_register saved = { 0 };
        Dwarf_Op room[3], *ops;
        size_t n_ops;

        *ret = (struct saved_register){ .how = SAVED_LOST };
        if (dwarf_frame_register(frame, reg, room, &ops, &n_ops) != 0)
                return true;
        if (n_ops == 0) {
                ret->how = SAVED_UNCHANGED;
                return !ops;
        }

        const Dwarf_Op *last = &ops[n_ops - 1];
        bool from_cfa = ops[0].atom == DW_OP_call_frame_cfa;
        if (n_ops > 1U + from_cfa)
                return true;

        if (from_cfa &&
            (n_ops == 1 || (last->atom == DW_OP_plus_uconst && take_offset(last->number, &saved.offset))))
                saved.how = SAVED_AT_CFA;
        else if (last->atom == DW_OP_regx && take_register(last->number, &saved.reg))
                saved.how = SAVED_IN_REGISTER;
        else if (take_register_and_offset(last, &saved.reg, &saved.offset))
                saved.how = SAVED_AT_REGISTER;
        else
                return true;
        *ret = saved;
        return true;
}

static struct unwind_rule translate(Dwarf_Frame *frame, enum unwind_arch arch, int return_register)
{
        struct register_names names = register_names(arch);
        struct unwind_rule rule = { 0 };
        struct saved_register *link = &rule.saved[SLOT_RETURN];

        if (!translate_register(frame, return_register, link))
                return (struct unwind_rule){ .kind = RULE_OUTERMOST };

        rule.kind = (uint8_t)translate_cfa(frame, &rule);
        if (link->how == SAVED_UNCHANGED && return_register != names.slots[SLOT_RETURN])
                link->how = take_register((Dwarf_Word)return_register, &link->reg) ? SAVED_IN_REGISTER : SAVED_LOST;
        if (rule.kind == RULE_UNSUPPORTED || link->how == SAVED_LOST)
                return (struct unwind_rule){ .kind = RULE_UNSUPPORTED };

        for (size_t slot = SLOT_FRAME; slot < SLOT_COUNT; slot++)
                translate_register(frame, names.slots[slot], &rule.saved[slot]);
        return rule;
}

bool cfi_rule_at(Dwarf_CFI *cfi, enum unwind_arch arch, uint64_t address, struct unwind_rule *ret,
                 uint64_t *ret_end)
{
        _cleanup_free_ Dwarf_Frame *frame = NULL;
        bool is_signal = false;
        Dwarf_Addr end = 0;

        if (!cfi || dwarf_cfi_addrframe(cfi, address, &frame) != 0)
                return false;

        int return_register = dwarf_frame_info(frame, NULL, &end, &is_signal);
        if (return_register < 0 || end <= address)
                return false;

        *ret = is_signal ? (struct unwind_rule){ .kind = RULE_SIGNAL } : translate(frame, arch, return_register);
        *ret_end = end;
        return true;
}
