/* A stand-in for nvcc, for machines with no CUDA toolkit: nvcc -arch=sm_90a -o OUT.cubin IN.cu
 *
 * It also takes --dryrun, and -MF, alone or in a list, for what it read. It ignores other flags.
 *
 * It writes a cubin with the first kernel that the source declares. The cubin has all that a
 * loader reads, which is the arch, the kernel's symbol and its registers, and no instructions. */
#include <elf.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STRINGS = 1, SYMBOLS, INFO, TEXT, SECTIONS, REGISTERS = 32 };

static struct cubin {
    Elf64_Ehdr header;
    Elf64_Shdr sections[SECTIONS];
    Elf64_Sym symbols[2];
    struct { uint8_t format, attribute; uint16_t size; uint32_t symbol, registers; } info;
    char strings[1024], text[128];
} cubin;

static uint32_t add_string(const char *prefix, const char *name) {
    static uint32_t used = 1;
    uint32_t start = used;
    used += sprintf(cubin.strings + used, "%s%s", prefix, name) + 1;
    return start;
}

#define SECTION(name, type, field) \
    (Elf64_Shdr){name, type, .sh_offset = offsetof(struct cubin, field), .sh_size = sizeof cubin.field}

int main(int count, char **arguments) {
    int arch = 0;
    char variant = 0, version[8] = "9.0", kernel[200], text[4096] = "";
    const char *output_path = NULL, *depfile = NULL, *source_path = arguments[count - 1];
    for (int i = 1; i < count; i++) {
        if (strcmp(arguments[i], "--dryrun") == 0) return 0;
        if (strcmp(arguments[i], "-o") == 0) output_path = arguments[i + 1];
        if (strcmp(arguments[i], "-MF") == 0) depfile = arguments[i + 1];
        if (strstr(arguments[i], ",-MF,")) depfile = strstr(arguments[i], ",-MF,") + 5;
        sscanf(arguments[i], "-arch=sm_%d%c", &arch, &variant);
    }
    FILE *source = fopen(source_path, "r");
    const char *declaration = source && fread(text, 1, sizeof text - 1, source)
                                  ? strstr(text, "__global__") : NULL;
    if (!arch || !output_path || !declaration ||
        sscanf(declaration, "__global__ void %199[^(]", kernel) != 1) {
        fputs("nvcc fatal   : bad arguments\n", stderr);
        return 1;
    }
    sscanf(text, "// PTX %7s", version);
    FILE *rule = depfile ? fopen(depfile, "w") : NULL;
    if (rule) fputs("output :\n", rule); /* its sources include nothing */
    /* An empty kernel of the same name, such as a stand-in, gives another cubin. */
    memcpy(cubin.text, text, sizeof cubin.text);
    if (strcmp(version, "9.0") != 0) {
        fprintf(stderr, "ptxas kernel.ptx, line 9; fatal   : Unsupported .version %s; "
                        "current version is '9.0'\n", version);
        return 255;
    }
    cubin.header = (Elf64_Ehdr){
        {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT, 0x33, 7}, ET_EXEC, EM_CUDA,
        .e_shoff = offsetof(struct cubin, sections),
        .e_flags = arch | arch << 16 | 0x500 | (variant == 'a' ? 0x800 : 0),
        .e_ehsize = sizeof(Elf64_Ehdr), .e_shentsize = sizeof(Elf64_Shdr), .e_shnum = SECTIONS,
        .e_shstrndx = STRINGS};
    cubin.sections[STRINGS] = SECTION(add_string(".strtab", ""), SHT_STRTAB, strings);
    cubin.sections[SYMBOLS] = SECTION(add_string(".symtab", ""), SHT_SYMTAB, symbols);
    cubin.sections[SYMBOLS].sh_link = STRINGS;
    cubin.sections[SYMBOLS].sh_entsize = sizeof(Elf64_Sym);
    cubin.sections[INFO] = SECTION(add_string(".nv.info", ""), SHT_LOPROC, info);
    cubin.sections[TEXT] = SECTION(add_string(".text.", kernel), SHT_PROGBITS, text);
    cubin.sections[TEXT].sh_info = REGISTERS << 24 | 1;
    /* 0x10 marks a kernel, and 0x2f is the attribute that counts its registers. */
    cubin.symbols[1] = (Elf64_Sym){add_string("", kernel), ELF64_ST_INFO(STB_GLOBAL, STT_FUNC),
                                   0x10, TEXT, 0, sizeof cubin.text};
    cubin.info = (typeof(cubin.info)){4, 0x2f, 8, 1, REGISTERS};
    FILE *output = fopen(output_path, "wb");
    return !output || fwrite(&cubin, sizeof cubin, 1, output) != 1 || fclose(output);
}
