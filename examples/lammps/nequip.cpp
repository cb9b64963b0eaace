// Melts lithium chloride in LAMMPS, on one process, with the forces of a NequIP potential.
//
//     python make_library.py deployed.pth
//     c++ -std=c++17 nequip.cpp -I. $(pkg-config --cflags --libs liblammps) -ldl -o nequip
//     ./nequip libpotential.so
//
// It writes the positions and forces of every tenth step to frames.dump.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <sstream>

#include <lammps/library.h>

#include "relight.hpp"

struct Simulation {
    relight::Module potential;
    double cutoff;
    // The potential's number for each of LAMMPS's types, which start at 1.
    std::vector<int64_t> species;
    void *lammps;
};

// LAMMPS's neighbour list also has the ghosts, which are periodic images of the atoms. The
// potential takes an edge to the atom itself, with the image's shift in whole cells.
static void compute_forces(void *user, int64_t step, int atoms, int *ids, double **x, double **forces) try {
    Simulation &simulation = *static_cast<Simulation *>(user);
    void *lammps = simulation.lammps;
    const int *types = static_cast<int *>(lammps_extract_atom(lammps, "type"));
    double low[3], high[3], tilts[3];
    int periodic[3], changes;
    lammps_extract_box(lammps, low, high, tilts, tilts + 1, tilts + 2, periodic, &changes);

    float cell[3][3] = {};
    for (int axis = 0; axis < 3; axis++) cell[axis][axis] = static_cast<float>(high[axis] - low[axis]);
    std::vector<float> positions(x[0], x[0] + 3 * atoms), shifts;
    std::vector<int64_t> species, edges, atom_with_id(atoms + 1);
    for (int atom = 0; atom < atoms; atom++) {
        species.push_back(simulation.species[types[atom] - 1]);
        atom_with_id[ids[atom]] = atom;
    }

    const int list = lammps_find_pair_neighlist(lammps, "zero", 1, 0, 0);
    for (int entry = 0; entry < lammps_neighlist_num_elements(lammps, list); entry++) {
        int atom, count, *neighbours;
        lammps_neighlist_element_neighbors(lammps, list, entry, &atom, &count, &neighbours);
        for (int index = 0; index < count; index++) {
            const double *image = x[neighbours[index]];
            if (std::hypot(image[0] - x[atom][0], image[1] - x[atom][1], image[2] - x[atom][2]) >= simulation.cutoff)
                continue;
            // The list has each pair once, and the potential takes both directions.
            const int64_t other = atom_with_id[ids[neighbours[index]]];
            edges.insert(edges.end(), {atom, other, other, atom});
            for (int sign : {1, -1})
                for (int axis = 0; axis < 3; axis++)
                    shifts.push_back(static_cast<float>(sign * std::round((image[axis] - x[other][axis]) / cell[axis][axis])));
        }
    }

    const int64_t edge_count = static_cast<int64_t>(edges.size() / 2);
    const relight::IValue result = simulation.potential.forward({relight::IValue::dict({
        {"pos", relight::from_blob(positions.data(), {atoms, 3})},
        {"edge_index", relight::from_blob(edges.data(), {2, edge_count}, {1, 2})},
        {"atom_types", relight::from_blob(species.data(), {atoms})},
        {"cell", relight::from_blob(cell[0], {3, 3})},
        {"edge_cell_shift", relight::from_blob(shifts.data(), {edge_count, 3})},
    })});
    std::copy_n(result.at("forces").toTensor().data_ptr<float>(), 3 * atoms, forces[0]);
    const double energy = result.at("total_energy").toTensor().item<float>();
    lammps_fix_external_set_energy_global(lammps, "potential", energy);
    if (step % 10 == 0) std::printf("step %d: %d edges, %.4f eV\n", int(step), int(edge_count), energy);
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    std::exit(1);
}

int main(int argc, char **argv) try {
    Simulation simulation{relight::load(argc > 1 ? argv[1] : "libpotential.so"), 0, {}, nullptr};
    const auto metadata = simulation.potential.extra_files();
    simulation.cutoff = std::stod(metadata.at("r_max"));
    std::istringstream listed(metadata.at("type_names"));
    const std::vector<std::string> names(std::istream_iterator<std::string>(listed), {});
    for (const char *name : {"Li", "Cl"}) {
        const auto found = std::find(names.begin(), names.end(), name);
        if (found == names.end()) throw std::runtime_error(std::string("the potential does not know ") + name);
        simulation.species.push_back(found - names.begin());
    }

    const char *options[] = {"nequip", "-screen", "none", "-log", "none"};
    void *lammps = simulation.lammps = lammps_open_no_mpi(5, const_cast<char **>(options), nullptr);
    lammps_commands_string(lammps, R"(
        units metal
        lattice fcc 5.14
        region box block 0 2 0 2 0 2
        create_box 2 box
        create_atoms 1 box
        lattice fcc 5.14 origin 0.5 0.0 0.0
        create_atoms 2 box
        displace_atoms all random 0.1 0.1 0.1 1 units box
        mass 1 6.94
        mass 2 35.45
        velocity all create 2500 1
        neighbor 0.5 bin
        neigh_modify every 1 delay 0 check yes
        timestep 0.002
        fix motion all nve
        fix potential all external pf/callback 1 1
        dump frames all custom 10 frames.dump id type x y z fx fy fz
        dump_modify frames sort id format float %.10g
    )");
    // This style computes no force. It is there for its neighbour list.
    lammps_commands_string(lammps, ("pair_style zero " + metadata.at("r_max") + "\npair_coeff * *").c_str());
    lammps_set_fix_external_callback(lammps, "potential", compute_forces, &simulation);
    lammps_command(lammps, "run 100");
    const int has_failed = lammps_has_error(lammps);
    lammps_close(lammps);
    lammps_mpi_finalize();
    return has_failed;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
